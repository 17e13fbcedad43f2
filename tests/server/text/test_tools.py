"""Tool calls through each real template: prompt, grammar, parser, and back into the prompt."""

import json
import re

import jsonschema
import pytest

PLAIN, HERMES, LLAMA3, MISTRAL = range(4)
FORMATS = {
    "llama-2-70b-chat": PLAIN,
    "llama-3.1-70b-instruct": LLAMA3,
    "llama-3.2-1b-instruct": LLAMA3,
    "mistral-7b-instruct-v0.3": MISTRAL,
    "qwen2.5-7b-instruct": HERMES,
    "smollm2": PLAIN,
}
OPEN = {
    PLAIN: "<tool_call>",
    HERMES: "<tool_call>",
    LLAMA3: "<|python_tag|>",
    MISTRAL: "[TOOL_CALLS]",
}
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Forecast", "parameters": WEATHER},
    },
    {"type": "function", "function": {"name": "weather_now"}},
]
SCHEMAS = {"weather": WEATHER, "weather_now": {"const": {}}}
QUESTION = {"role": "user", "content": "Rain?"}
ARGUMENTS = {"city": 'Zoë "}" </tool_call', "days": 3}


@pytest.fixture(params=FORMATS)
def tool_format(request, driver, load):
    load(request.param)
    assert driver("grammar", tools=TOOLS) == FORMATS[request.param]
    return FORMATS[request.param]


def join(answer):
    """The calls that a client puts together from the deltas."""
    calls = []
    for index, call_id, name, arguments in answer["calls"]:
        if index == len(calls):
            assert re.fullmatch("[A-Za-z0-9]{9}", call_id)
            calls.append({"id": call_id, "function": {"name": name, "arguments": ""}})
        else:
            assert not call_id and not name
        calls[index]["function"]["arguments"] += arguments
    assert len({call["id"] for call in calls}) == len(calls)
    return calls


def called(calls):
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]


def turn(calls):
    results = [{"role": "tool", "tool_call_id": c["id"], "content": "wet"} for c in calls]
    return [QUESTION, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


def call(name, arguments, call_id="call_from_elsewhere"):
    return {
        "id": call_id,
        "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
    }


def as_the_model_writes(driver, calls):
    """The assistant's turn, as the template spells it."""
    options = {"tools": TOOLS, "adapt": True}
    prompt = driver("render", messages=[QUESTION], add_generation_prompt=True, **options)
    whole = driver("render", messages=turn(calls)[:2], **options)
    assert whole.startswith(prompt) and "Forecast" in prompt
    return re.sub(r" ?(</s>|<\|eot_id\|>|<\|im_end\|>\n)$", "", whole[len(prompt) :])


def feed(driver, text):
    return driver("feed", ids=driver("encode", text=text))


def test_calls_round_trip(driver, tool_format):
    calls = [call("weather", ARGUMENTS), call("weather_now", {})][
        : 1 if tool_format == LLAMA3 else 2
    ]
    text = as_the_model_writes(driver, calls)
    for options in [{}, {"tool_choice": "required"}, {"schema": {"type": "integer"}}]:
        driver("grammar", tools=TOOLS, **options)
        answer = feed(driver, text)
        assert answer["content"] == "" and called(join(answer)) == called(calls)
    messages = [*turn(join(answer)), {"role": "assistant", "content": "Yes."}, QUESTION]
    prompt = driver("render", messages=messages, tools=TOOLS, adapt=True)
    assert prompt.count("wet") == len(calls) and '"days": 3' in prompt
    driver("grammar", tools=TOOLS, parallel=False)
    assert (feed(driver, text) is None) == (len(calls) == 2)


def test_auto_is_free_until_a_call_begins(driver, tool_format):
    prose = 'No <tool, [TOOL or {"name": 1} here. '
    answer = feed(driver, prose)
    assert (answer["content"], answer["calls"]) == (prose, [])
    assert feed(driver, prose + OPEN[tool_format]) is None
    for bad in [
        call("weather", {"days": 3}),
        call("weather", {"city": "", "days": 8}),
        call("snow", {}),
    ]:
        assert feed(driver, as_the_model_writes(driver, [bad])) is None
    good = as_the_model_writes(driver, [call("weather", ARGUMENTS)])
    answer = feed(driver, "Let me look.\n" + (OPEN[LLAMA3] if tool_format == LLAMA3 else "") + good)
    assert answer["content"] == "Let me look." and called(join(answer)) == [("weather", ARGUMENTS)]
    driver("walk", seed=0, audit=True)


def test_a_response_format_holds_what_is_not_a_call(driver, tool_format):
    driver("grammar", tools=TOOLS, schema={"type": "object"})
    document = '{"name": "weather", "x": "<tool_call>"}'
    assert feed(driver, document)["content"] == document
    assert feed(driver, "Prose") is None


def test_required_and_forced_calls_are_valid(driver, tool_format):
    for choice in ["required", {"type": "function", "function": {"name": "weather"}}]:
        driver("grammar", tools=TOOLS, tool_choice=choice)
        for seed in range(25):
            answer = driver("walk", seed=seed, audit=seed == 0)
            calls = called(join(answer))
            assert calls and answer["content"] == ""
            assert choice == "required" or [name for name, _ in calls] == ["weather"]
            for name, arguments in calls:
                jsonschema.validate(arguments, SCHEMAS[name])


def test_another_servers_history_is_accepted(driver, tool_format):
    messages = turn([call("weather", ARGUMENTS, "call_1"), call("weather_now", {}, "call_2")])
    prompt = driver("render", messages=messages, adapt=True)
    assert prompt.count("wet") == 2 and "weather_now" in prompt
    plain = {"messages": [QUESTION]}
    assert driver("render", **plain, adapt=True) == driver("render", **plain)


def test_bad_tools_are_refused(driver, load):
    load("smollm2")

    def tool(**function):
        return [{"type": "function", "function": function}]

    for request, reason in [
        ({"tools": {}}, "must be a list"),
        ({"tools": [3]}, "tools[0].type"),
        ({"tools": tool(name='a"b')}, "tools[0].function.name"),
        ({"tools": TOOLS + TOOLS}, "tools[2]: two tools"),
        ({"tools": tool(name="f", parameters=[1])}, "tools[0].function.parameters"),
        ({"tools": tool(name="f", parameters={"if": {}})}, "parameters of f: #/if"),
        ({"tools": tool(name="f", parameters={"type": "string"})}, "no value"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": tool(name="f")[0]}, "not in tools"),
        ({"tool_choice": "required"}, "no tools"),
    ]:
        assert reason in driver.error("grammar", **request)
