"""Decodes OTLP with OpenTelemetry's own definitions, into spans.jsonl. It prints its port."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def fields(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open("spans.jsonl", "a") as log:
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    ids = {"id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
                    about = {"path": self.path, "name": span.name, "code": span.status.code}
                    own = fields(group.resource.attributes) | fields(span.attributes)
                    print(json.dumps(ids | about | own), file=log)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
