"""/v1/responses, against the chat request that means the same."""

import itertools

import pytest
import requests

from support.schemas import SCHEMAS, response_format

PATH, CHAT = "/v1/responses", "/v1/chat/completions"
FUNCTION = {"name": "save", "parameters": SCHEMAS["person"]}
TOOLS = [{"type": "function"} | FUNCTION]
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
HELLO = [{"role": "user", "content": "Hello"}]


def kinds(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    names = (event["type"].removeprefix("response.") for event in events)
    return " ".join(name for name, _ in itertools.groupby(names))


def test_text_is_that_of_chat(server):
    shared = {"seed": 1, "ignore_eos": True, "top_logprobs": 2}
    messages = [{"role": "system", "content": "Be brief"}, *HELLO]
    chat = server.ask(CHAT, messages=messages, max_tokens=20, logprobs=True, **shared)
    request = {"instructions": "Be brief", "input": "Hello", "max_output_tokens": 20} | shared
    events = server.events(PATH, **request)
    assert kinds(events) == (
        "created in_progress output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done completed"
    )
    text = chat["choices"][0]["message"]["content"]
    assert "".join(event.get("delta", "") for event in events) == text
    for response in (server.ask(PATH, **request), events[-1]["response"]):
        (part,) = response["output"][0]["content"]
        assert (part["text"], part["logprobs"]) == (text, chat["choices"][0]["logprobs"]["content"])
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert response["usage"]["total_tokens"] == chat["usage"]["total_tokens"]
        assert (response["status"], response["instructions"]) == ("incomplete", "Be brief")


def test_a_format_is_that_of_chat(server):
    wanted = {"format": {"type": "json_schema", "name": "a", "schema": SCHEMAS["order"]}}
    response = server.ask(PATH, input=HELLO, text=wanted, seed=1)
    chat = server.ask(CHAT, messages=HELLO, response_format=response_format("order"), seed=1)
    assert response["output"][0]["content"][0]["text"] == chat["choices"][0]["message"]["content"]
    assert response["status"] == "completed"


def test_calls_and_their_results_are_those_of_chat(server):
    def chat(messages, **fields):
        return server.ask(CHAT, messages=messages, tools=CHAT_TOOLS, **fields)["choices"][0][
            "message"
        ]

    # It ends as soon as it may: after one call, or after two once the end is held back.
    end = requests.get(f"{server.url}/tokenizer_info").json()["eos_token"]
    (token,) = server.ask("/tokenize", prompt=end, add_special_tokens=False)["tokens"]
    forced = {"tool_choice": "required", "seed": 1, "logit_bias": {token: 100}}
    first = server.ask(CHAT, messages=HELLO, tools=CHAT_TOOLS, **forced)
    forced["min_tokens"] = first["usage"]["completion_tokens"] + 1
    message = chat(HELLO, **forced)
    events = server.events(PATH, input="Hello", tools=TOOLS, **forced)
    call = "output_item.added {0}.delta {0}.done output_item.done".format("function_call_arguments")
    assert kinds(events) == f"created in_progress {call} {call} completed"
    output = events[-1]["response"]["output"]
    for item, expected in zip(output, message["tool_calls"], strict=True):
        pieces = (event.get("delta", "") for event in events if event.get("item_id") == item["id"])
        assert item["arguments"] == "".join(pieces) == expected["function"]["arguments"]

    parts = [{"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}]
    results = [
        {"type": "function_call_output", "call_id": c["call_id"], "output": "ok"} for c in output
    ]
    after = server.ask(
        PATH, input=parts + output + results, tools=TOOLS, seed=1, max_output_tokens=9
    )
    turns = [
        {"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in message["tool_calls"]
    ]
    expected = chat([*HELLO, message, *turns], seed=1, max_tokens=9)["content"]
    assert after["output"][0]["content"][0]["text"] == expected


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": [1]}, "input[0]"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0]",
        ),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"max_output_tokens": 10**6}, "input"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [None]}, "tools[0].type"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, param):
    response = server.post(PATH, **{"input": "Hello"} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
