"""Valid requests with random parts replaced: each is answered or refused, and none is a 5xx."""

import copy
import random

import pytest

from support.schemas import SCHEMAS, response_format

FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMAS["route"]}
CALL = {"name": "f", "arguments": "{}"}
MESSAGES = [
    {"role": "system", "content": "a"},
    {"role": "user", "content": [{"type": "text", "text": "b"}]},
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}] * 2},
    {"role": "tool", "tool_call_id": "1", "content": "c"},
]
TOOLS = [{"type": "function", "function": FUNCTION}]
SAMPLING = {"temperature": 1, "top_p": 1, "top_k": 5, "min_p": 0, "seed": 1, "stop": ["x"]}
SAMPLING |= {"logit_bias": {"5": 1}, "stop_token_ids": [7], "min_tokens": 0, "priority": 0}
SAMPLING |= {"repetition_penalty": 1, "presence_penalty": 0, "n": 1}
REQUESTS = {
    "/v1/chat/completions": {"messages": MESSAGES, "tools": TOOLS, "tool_choice": TOOLS[0]}
    | {"response_format": response_format("shape"), "logprobs": True, "top_logprobs": 1}
    | SAMPLING,
    "/v1/completions": {"prompt": ["a", [5, 6]], "echo": True, "logprobs": 1} | SAMPLING,
    "/v1/responses": {
        "instructions": "a",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "b"}]},
            {"type": "function_call", "call_id": "1"} | CALL,
            {"type": "function_call_output", "call_id": "1", "output": "c"},
        ],
        "tools": [{"type": "function", "strict": True} | FUNCTION],
        "tool_choice": {"type": "function", "name": "f"},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMAS["pair"]}},
        "metadata": {"a": "b"},
        "include": ["message.output_text.logprobs"],
    },
    "/tokenize": {"messages": MESSAGES, "tools": TOOLS},
    "/detokenize": {"tokens": [5, 6]},
}
VALUES = [None, True, 0, -1, 1, 2**31, 2**64, 1e-40, 1e300, "", "é\0", "type", [], [[]], [1], {}]
VALUES += [{"type": 1}, "assistant", "tool"]


def places(node):
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else []
    for key in keys:
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("model", ["plain", "llama3", "mistral", "qwen2"])
def test_no_request_is_a_server_error(serve, tiny_models, model):
    server, chooser = serve(tiny_models(model), "--threads", 1), random.Random(model)
    for path, valid in REQUESTS.items():
        statuses = set()
        for _ in range(len(list(places(valid))) * 2):
            body = copy.deepcopy(valid)
            node, key = chooser.choice(list(places(body)))
            node[key] = chooser.choice(VALUES)
            response = server.post(path, **body, max_tokens=1, max_output_tokens=1)
            assert response.status_code in (200, 400), (path, body, response.text)
            statuses.add(response.status_code)
        assert 400 in statuses and (200 in statuses or path == "/detokenize"), path
