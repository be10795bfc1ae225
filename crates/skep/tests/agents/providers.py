"""A provider's own SDK checks the requests in requests.json, and reads two streamed replies.

Usage: providers.py WIRE URL. It prints the text and the calls of each reply.
"""

import json
import sys
from pathlib import Path

import jsonschema
from pydantic import TypeAdapter

QUESTION = [{"role": "user", "content": "Pack what?"}]


def check(bodies, parameters):
    """The SDKs' types let any field through, so here each is closed."""
    schema = TypeAdapter(parameters).json_schema()
    for part in [schema, *schema["$defs"].values()]:
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    validator = jsonschema.Draft202012Validator(schema)
    for body in bodies:
        validator.validate(body)
        assert not validator.is_valid({**body, "no_such_field": 1})


def messages(url, bodies):
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    check(bodies, MessageCreateParamsStreaming)
    client = anthropic.Anthropic(base_url=url, api_key="k", _strict_response_validation=True)
    with client.messages.stream(model="m", max_tokens=9, messages=QUESTION) as stream:
        blocks = stream.get_final_message().content
    calls = [[block.name, block.input] for block in blocks if block.type == "tool_use"]
    return ["".join(block.text for block in blocks if block.type == "text"), *calls]


def openai_client(url):
    import openai

    return openai.OpenAI(base_url=url, api_key="k", _strict_response_validation=True)


def chat_completions(url, bodies):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    check(bodies, CompletionCreateParamsStreaming)
    with openai_client(url).chat.completions.stream(model="m", messages=QUESTION) as stream:
        message = stream.get_final_completion().choices[0].message
    functions = [call.function for call in message.tool_calls or []]
    return [message.content, *([call.name, json.loads(call.arguments)] for call in functions)]


def responses(url, bodies):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    check(bodies, ResponseCreateParamsStreaming)
    with openai_client(url).responses.stream(model="m", input=QUESTION) as stream:
        items = stream.get_final_response().output
    text = "".join(item.content[0].text for item in items if item.type == "message")
    calls = [item for item in items if item.type == "function_call"]
    return [text, *([call.name, json.loads(call.arguments)] for call in calls)]


def gemini(url, bodies):
    from google import genai
    from google.genai import types

    kinds = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "tools": list[types.Tool],
        "generationConfig": types.GenerationConfig,
    }
    for body in bodies:
        for field, value in body.items():
            TypeAdapter(kinds[field]).validate_json(json.dumps(value))
    client = genai.Client(api_key="k", http_options={"base_url": url})
    chunks = list(client.models.generate_content_stream(model="m", contents="Pack what?"))
    assert chunks[-1].candidates[0].finish_reason == types.FinishReason.STOP
    parts = [part for chunk in chunks for part in chunk.parts]
    calls = [part.function_call for part in parts if part.function_call]
    return ["".join(part.text or "" for part in parts), *([call.name, call.args] for call in calls)]


WIRES = {
    "Messages": messages,
    "ChatCompletions": chat_completions,
    "Responses": responses,
    "Gemini": gemini,
}
wire, url = WIRES[sys.argv[1]], sys.argv[2]
bodies = json.loads(Path("requests.json").read_text())
print(json.dumps([wire(url, bodies), wire(url, bodies)]))
