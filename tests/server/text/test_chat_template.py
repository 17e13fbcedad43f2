"""Real chat templates against transformers' apply_chat_template, and what a request cannot do."""

import copy
import json

import pytest
from jinja2 import TemplateError
from tokenizers import normalizers

from support.byte_tokenizer import write_byte_tokenizer

MODELS = [
    "llama-2-70b-chat",
    "llama-3.1-70b-instruct",
    "llama-3.2-1b-instruct",
    "mistral-7b-instruct-v0.3",
    "qwen2.5-7b-instruct",
    "smollm2",
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments):
    function = {"name": "weather", "arguments": json.dumps(arguments)}
    return {"id": "abc123XYZ", "type": "function", "function": function}


def tools_with(text):
    properties = {"zone": {"type": "string", "enum": [text]}, text: {"maximum": 1.5, "x": None}}
    function = {"name": "weather", "description": text, "parameters": {"properties": properties}}
    return [{"type": "function", "function": function}]


def tool_round(text):
    return [
        say("system", text),
        say("user", text),
        say("assistant", "", tool_calls=[call({"zone": text, "days": [1, 2.0, True], text: 0})]),
        say("tool", text, tool_call_id="abc123XYZ"),
    ]


HARD_TEXT = ' Zoë\'s "café" <b>&</b> {{ x }} \\ 日本語 🙂\r\n\t\x01\u2003'
CONVERSATIONS = [
    [say("user", "Hi")],
    [say("user", "")],
    [say("system", HARD_TEXT), say("user", HARD_TEXT)],
    [say("user", "a"), say("assistant", HARD_TEXT), say("user", "a")],
    [say("user", "a"), say("user", "b")],
    [say("system", "only")],
    [say("user", "a"), say("assistant", "Both.", tool_calls=[call({}), call({"b": 1, "a": 2})])],
    tool_round(HARD_TEXT),
    [*tool_round("x"), say("assistant", "Sunny."), say("user", "Thanks")],
]


def with_parsed_arguments(messages):
    messages = copy.deepcopy(messages)
    for message in messages:
        for tool_call in message.get("tool_calls", []):
            tool_call["function"]["arguments"] = json.loads(tool_call["function"]["arguments"])
    return messages


@pytest.mark.parametrize("name", MODELS)
def test_equal_to_transformers(driver, load, name):
    reference = load(name)
    for messages in CONVERSATIONS:
        for tools, prompt in [(None, True), (None, False), (tools_with(HARD_TEXT), True)]:
            options = {"tools": tools, "add_generation_prompt": prompt}
            parsed = with_parsed_arguments(messages)
            try:
                text = reference.apply_chat_template(parsed, tokenize=False, **options)
            except TemplateError as refusal:
                error = driver.error("render", messages=messages, **options)
                assert error.startswith("messages[") and str(refusal) in error
                continue
            assert driver("render", messages=messages, **options) == text
            ids = reference.encode(text, add_special_tokens=False)
            assert driver("chat", messages=messages, **options) == ids


@pytest.mark.parametrize("name", MODELS)
def test_typed_control_tokens_stay_text(driver, load, name):
    added = load(name).added_tokens_decoder
    special = {token_id: token.content for token_id, token in added.items() if token.special}

    def controls(text):
        messages = tool_round(text)[: 2 if name == "llama-2-70b-chat" else 4]
        ids = driver("chat", messages=messages, tools=tools_with(text))
        assert text in driver("decode", ids=ids)
        return [token for token in ids if token in special]

    plain = controls("plain")
    assert plain
    assert controls("".join(special.values())) == plain


@pytest.fixture
def chat(driver, tmp_path):
    """chat(template, messages) is the count of control tokens in the prompt."""

    def run(template, messages, normalized=False):
        added = [{"content": "<|user|>", "special": True, "normalized": normalized}]
        write_byte_tokenizer(tmp_path, added, normalizers.NFKC() if normalized else None)
        (tmp_path / "chat_template.jinja").write_text(template)
        driver("load_tokenizer", folder=tmp_path)
        driver("load_template", folder=tmp_path)
        return driver("chat", messages=messages).count(256)

    return run


@pytest.mark.parametrize(
    "expression",
    [
        *("s", "s|trim", "s[1:]", "s[::-1][::-1]", "s|upper|lower", "s.split()|join", "[s]|string"),
        *("s|tojson", "s|replace(' ', '')", "'%s' % s", "'{}'.format(s)", "s|list|join", "s * 1"),
        *("s|indent", "s.splitlines()[0]", "{s: 1}|first", "echo(s)", "strftime_now(s)"),
    ],
)
def test_marks_survive_string_operations(chat, expression):
    start = "{% macro echo(x) %}{{ x }}{% endmacro %}"
    typed = "{% set s = messages[0].content %}"
    written = "{% set s = ' <|user|> ' %}"
    messages = [say("user", " <|user|> ")]
    assert chat(start + typed + "{{ " + expression + " }}", messages) == 0
    assert chat(start + written + "{{ " + expression + " }}", messages) == 1


def test_a_spelling_cannot_be_assembled(chat):
    joined = "{{ messages|join(attribute='content') }}"
    assert chat(joined, [say("user", "<|us"), say("user", "er|>")]) == 0
    assert chat("{{ messages[0].content }}|>", [say("user", "<|user")]) == 0
    parts = [{"type": "text", "text": text} for text in ("<|us", "er|>")]
    assert chat("{{ messages[0].content|replace('\\n', '') }}", [say("user", parts)]) == 0
    assert chat("<|user|> " + joined, [say("user", "＜|user|＞<|user|>")], normalized=True) == 1
    assert chat("{{ messages[0].role }}", [say("<|user|>", "")]) == 0
    assert chat("<|{{ messages[0].role }}|>", [say("user", "")]) == 1


def test_refusal_names_the_message(driver, load):
    load("llama-2-70b-chat")
    roles = ["system", "user", "assistant", "assistant", "user"]
    error = driver.error("render", messages=[say(role, "x") for role in roles])
    assert error.startswith("messages[3]: ") and "must alternate" in error


def test_long_conversation_is_within_the_limits(driver, load):
    reference = load("mistral-7b-instruct-v0.3")
    messages = [say(["user", "assistant"][i % 2], "word " * 40) for i in range(20_001)]
    text = reference.apply_chat_template(messages, tokenize=False)
    assert driver("render", messages=messages) == text


@pytest.fixture
def echo(driver, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ [messages, tools]|tojson }}")
    driver("load_template", folder=tmp_path)
    return driver


def test_messages_are_normalized(echo):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [
        say("developer", parts, name=None),
        say("assistant", None, tool_calls=[]),
        {"role": "assistant", "tool_calls": [{"function": {"arguments": ""}}]},
    ]
    assert json.loads(echo("render", messages=messages, tools=[])) == [
        [
            say("system", "a\nb"),
            say("assistant", ""),
            say("assistant", "", tool_calls=[{"function": {"arguments": {}}}]),
        ],
        None,
    ]


@pytest.mark.parametrize(
    "bad",
    [
        5,
        {"content": "x"},
        say("user", 5),
        say("user", [{"type": "image_url"}]),
        say("assistant", "", tool_calls="x"),
        say("assistant", "", tool_calls=[{"function": {"arguments": "{"}}]),
        say("assistant", "", tool_calls=[{"function": {"arguments": "[" * 10_000}}]),
    ],
)
def test_malformed_message_is_named(echo, bad):
    assert echo.error("render", messages=[say("user", "x"), bad]).startswith("messages[1]: ")


def test_where_the_template_comes_from(driver, tmp_path):
    def rendered(**options):
        driver("load_template", folder=tmp_path, **options)
        return [
            driver("render", messages=[say("user", "x")], tools=tools)
            for tools in (None, tools_with("x"))
        ]

    driver("load_template", folder=tmp_path)
    assert "--chat-template" in driver.error("render", messages=[say("user", "x")])
    named = [{"name": name, "template": "{{ '" + name + "' }}"} for name in ("tool_use", "default")]
    config = {"chat_template": named, "eos_token": {"content": "E"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert rendered() == ["default", "tool_use"]
    (tmp_path / "chat_template.jinja").write_text("file{{ eos_token }}")
    assert rendered() == ["fileE", "fileE"]
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("{{ 'extra' }}")
    assert rendered() == ["fileE", "extra"]
    own = tmp_path / "own.jinja"
    assert "own.jinja" in driver.error("load_template", folder=tmp_path, file=own)
    own.write_bytes(b"\xef\xbb\xbf{% if true %}\r\n{{ 'own' }}\r\n{% endif %}\r\n")
    assert rendered(file=own) == ["own\n", "own\n"]
    for contents in (b"", b"no tags", "{{ 1 }}".encode("utf-16")):
        own.write_bytes(contents)
        assert "own.jinja" in driver.error("load_template", folder=tmp_path, file=own)
