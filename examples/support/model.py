"""A scripted model, on the wire of OpenAI's Chat Completions, so that the example needs no key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def decide(messages: list[Json]) -> str | tuple[str, str]:
    """Gives words, or else a tool and the order to call it with."""
    said = [text_of(message) for message in messages if message["role"] == "user"]
    orders = re.findall(r"\b\d{4}\b", " ".join(said))
    if not orders:
        return "Hello! What is the number of your order?"
    if messages[-1]["role"] != "tool":
        return ("request_refund" if "refund" in said[-1].lower() else "order"), orders[-1]
    found = text_of(messages[-1])
    if "404" in found:
        return f"You have no order {orders[-1]}. Could you check the number?"
    if "requested" in found:
        return f"I have asked a colleague to refund order {orders[-1]}. You will hear from us."
    order = json.loads(found)
    return f"Order {orders[-1]} is a {order['item']}, and it was {order['state']}."


def chunks(request: Json) -> Iterator[Json]:
    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    decision = decide(request["messages"])
    if isinstance(decision, str):
        yield from (chunk({"content": word}) for word in re.findall(r"\S+\s*", decision))
        yield chunk({}, "stop")
    else:
        names = [tool["function"]["name"] for tool in request["tools"]]
        name = next(name for name in names if name.endswith(decision[0]))
        function = {"name": name, "arguments": json.dumps({"order": decision[1]})}
        call = {"index": 0, "id": "call", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]}, "tool_calls")
    usage = {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": 20}
    yield {"choices": [], "usage": usage}
