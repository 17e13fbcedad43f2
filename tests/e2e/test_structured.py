"""Answers and tool calls held to their schemas. A random model writes nothing valid by itself."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.schemas import SCHEMAS, record, response_format, several
from support.traffic import slowed, together

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
PARAMETERS = {
    "weather": record(city={"type": "string", "maxLength": 12}, unit={"enum": ["C", "F"]}),
    "add": record(a={"type": "integer"}, b={"type": "number", "minimum": 0, "maximum": 1}),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in PARAMETERS.items()
]


def streamed_calls(chunks):
    """(name, arguments) of each call, and the ids."""
    calls, ids = [], []
    for chunk in chunks:
        for piece in chunk["choices"][0]["delta"].get("tool_calls", []):
            if piece["index"] == len(calls):
                calls.append([piece["function"]["name"], ""])
                ids.append(piece["id"])
            else:
                assert piece.keys() == {"index", "function"} and "name" not in piece["function"]
            calls[piece["index"]][1] += piece["function"]["arguments"]
    return calls, ids


def checked_calls(choice):
    assert choice["finish_reason"] == "tool_calls"
    calls = [list(call["function"].values()) for call in choice["message"]["tool_calls"]]
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), PARAMETERS[name])
    return calls


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_answer_fits_its_schema(server, name):
    reply = server.ask(CHAT, messages=HELLO, n=8, seed=1, response_format=response_format(name))
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), SCHEMAS[name])


def test_a_schema_wins_over_biases_and_min_tokens(server):
    held = {"response_format": {"type": "json_object", "schema": {"const": 1}}}
    reply = server.ask(CHAT, messages=HELLO, min_tokens=500, logit_bias={300: 100}, **held)
    assert reply["choices"][0]["message"]["content"].strip() == "1"


def favour(server, *texts):
    """A logit_bias under which these are written wherever they are allowed."""
    replies = [server.ask("/tokenize", prompt=text, add_special_tokens=False) for text in texts]
    return {reply["tokens"][-1]: 100 for reply in replies}


def test_json_object_gives_an_object(server):
    held = {"response_format": {"type": "json_object"}, "logit_bias": favour(server, '"', "]")}
    for choice in server.ask(CHAT, messages=HELLO, n=8, seed=1, **held)["choices"]:
        assert isinstance(json.loads(choice["message"]["content"]), dict)


def long_request(seed):
    schema = {"type": "array", "items": SCHEMAS["person"], "minItems": 4, "maxItems": 4}
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    held = {"response_format": wanted} if seed % 3 else {"max_tokens": 200}
    return {"messages": HELLO, "seed": seed} | held


def test_a_grammar_survives_neighbours_and_preemption(server, serve, tiny_model):
    small = serve(tiny_model, "--kv-cache-memory", "512KiB")
    bodies = [long_request(seed) for seed in range(9)]
    crowded = [reply["choices"] for _, reply in together(small, CHAT, bodies)]
    assert crowded == [server.ask(CHAT, **body)["choices"] for body in bodies]
    assert small.replica()["preemptions"] > 0


def test_a_grammar_survives_a_lost_worker_and_a_hang_up(serve, tiny_model):
    server = serve(tiny_model, "--tensor-parallel-size", 2)
    request = {"model": server.model, "messages": HELLO, "seed": 1, "stream": True}
    schema = {"type": "string", "pattern": "^([a-f][0-9]){150}$"}
    request["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}

    def answer(fault):
        with slowed(server.url):
            chunks = server.client.chat.completions.create(**request)
            first = next(chunks)
            fault()
        return "".join(chunk.choices[0].delta.content for chunk in [first, *chunks])

    expected = answer(lambda: server.client.chat.completions.create(**request).close())
    jsonschema.validate(json.loads(expected), schema)
    pid = server.replica()["ranks"][0]["pid"]
    assert answer(lambda: os.kill(pid, signal.SIGKILL)) == expected
    assert server.replica()["rebuilds"] == 1


def test_too_ambiguous_a_schema_fails_only_its_request(real_server):
    words = {"type": "string", "pattern": "^[^<]+$"}
    overlapping = [several(words, 1, most) for most in range(2, 450)]  # it does compile
    held = {"type": "json_object", "schema": {"anyOf": overlapping}}
    request = {"messages": HELLO, "seed": 1, "max_tokens": 30, "ignore_eos": True}
    expected = real_server.ask(CHAT, **request)["choices"]
    with ThreadPoolExecutor(1) as pool:
        neighbour = pool.submit(real_server.ask, CHAT, **request)
        error = real_server.post(CHAT, **request, n=2, response_format=held).json()["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", None), error
    assert neighbour.result()["choices"] == expected


@pytest.mark.parametrize("model", ["plain", "llama2", "llama3", "mistral", "qwen2"])
def test_calls_go_out_and_results_come_back(serve, tiny_models, model):
    server = serve(tiny_models(model), "--threads", 1)
    request = {"messages": HELLO, "tools": TOOLS, "logit_bias": favour(server, "]")}
    request |= {"tool_choice": "required", "seed": 2}
    choice = server.ask(CHAT, **request)["choices"][0]
    calls, ids = streamed_calls(server.events(CHAT, **request))
    assert calls == checked_calls(choice) and len(set(ids)) == len(ids)
    assert choice["message"]["content"] is None

    call = choice["message"]["tool_calls"][0]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "RESULT"}
    history = [*HELLO, choice["message"] | {"tool_calls": [call]}, result]
    tokens = server.ask("/tokenize", messages=history, tools=request["tools"])["tokens"]
    prompt = server.ask("/detokenize", tokens=tokens)["prompt"]
    assert prompt.count(call["function"]["name"]) >= 2 and "RESULT" in prompt
    reply = server.ask(CHAT, messages=history, max_tokens=1)
    assert reply["usage"]["prompt_tokens"] < len(tokens)


def test_tool_choice_decides_how_many_calls(server):
    def counts(**fields):
        choices = server.ask(CHAT, messages=HELLO, tools=TOOLS, n=12, seed=1, **fields)["choices"]
        # A random model may go on calling until its context is full.
        ended = [choice for choice in choices if choice["finish_reason"] != "length"]
        return [[name for name, _ in checked_calls(choice)] for choice in ended]

    assert max(map(len, counts(tool_choice="required"))) > 1
    assert set(map(len, counts(tool_choice="required", parallel_tool_calls=False))) == {1}
    assert counts(tool_choice={"type": "function", "function": {"name": "add"}}) == [["add"]] * 12
    plain = {"messages": HELLO, "seed": 1, "max_tokens": 20}
    unused = server.ask(CHAT, **plain, tools=TOOLS, tool_choice="none")
    assert unused["choices"] == server.ask(CHAT, **plain)["choices"]


def test_auto_gives_a_call_or_the_response_format(server):
    request = {"messages": HELLO, "tools": TOOLS, "response_format": response_format("person")}
    request |= {"seed": 1, "parallel_tool_calls": False}
    checked_calls(server.ask(CHAT, **request, logit_bias=favour(server, "<"))["choices"][0])
    message = server.ask(CHAT, **request, logit_bias=favour(server, "{"))["choices"][0]["message"]
    jsonschema.validate(json.loads(message["content"]), SCHEMAS["person"])
    assert "tool_calls" not in message


def test_a_call_that_is_cut_short_does_not_finish_as_one(server):
    forced = {"messages": HELLO, "tools": TOOLS[:1], "tool_choice": "required", "seed": 1}
    assert server.ask(CHAT, **forced, stop="unit")["choices"][0]["finish_reason"] == "stop"
    assert server.ask(CHAT, **forced, max_tokens=5)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "json_object", "schema": {"if": {}}}}, "response_format"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": 1}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice",
        ),
    ],
)
def test_what_cannot_be_enforced_is_refused(server, fields, param):
    response = server.post(CHAT, messages=HELLO, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
