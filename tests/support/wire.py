"""Checks replies against OpenAI's API description. Without the test data, only their framing."""

import functools
import json
import os

import jsonschema

from support.paths import data_dir

WHOLE = {
    "/v1/chat/completions": "CreateChatCompletionResponse",
    "/v1/completions": "CreateCompletionResponse",
    "/v1/responses": "Response",
    "/v1/models": "ListModelsResponse",
}


def without_nullable(node):
    if isinstance(node, list):
        return [without_nullable(item) for item in node]
    if not isinstance(node, dict):
        return node
    rest = {key: without_nullable(value) for key, value in node.items() if key != "nullable"}
    return {"anyOf": [rest, {"type": "null"}]} if node.get("nullable") is True else rest


@functools.cache
def schemas():
    description = json.loads((data_dir() / "openai/openai-openapi.json").read_bytes())
    found = description["components"]["schemas"]
    # OpenAI's own completions break the description in these two places.
    found["CompletionChunk"] = json.loads(json.dumps(found["CreateCompletionResponse"]))
    for name in ("CreateCompletionResponse", "CompletionChunk"):
        choice = found[name]["properties"]["choices"]["items"]["properties"]
        logprobs = choice["logprobs"].get("anyOf", [choice["logprobs"]])[0]["properties"]
        logprobs["token_logprobs"]["prefixItems"] = [{"type": ["number", "null"]}]
        if name == "CompletionChunk":
            choice["finish_reason"]["nullable"] = True
    for event in found["ResponseStreamEvent"]["anyOf"]:
        schema = found[event["$ref"].rpartition("/")[2]]
        found[schema["properties"]["type"]["enum"][0]] = schema
    return without_nullable(found)


@functools.cache
def validator(name):
    return jsonschema.Draft202012Validator(schemas()[name] | {"components": {"schemas": schemas()}})


def validate(name, value):
    if os.environ.get("QUAROT_TEST_DATA"):
        validator(name).validate(value)


def check_whole(path, status, body):
    """The JSON of a response that is not a stream."""
    value = json.loads(body.decode())
    if status != 200:
        validate("ErrorResponse", value)
    elif path in WHOLE:
        validate(WHOLE[path], value)
    return value


def check_event(path, event):
    """The JSON of one event of a stream, or None for the closing mark."""
    *name, data = event.decode().split("\n")
    assert data.startswith("data: ")
    if data == "data: [DONE]":
        return None
    value = json.loads(data.removeprefix("data: "))
    if path == "/v1/responses":
        assert name == [f"event: {value['type']}"]
        validate(value["type"], value)
    elif "error" in value:
        validate("ErrorResponse", value)
    elif path == "/v1/completions":
        validate("CompletionChunk", value)
    else:
        validate("CreateChatCompletionStreamResponse", value)
    return value
