"""Chat, completions and tokenizing: what is said, and how it is worded."""

import json

import pytest
import requests
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from support.reference import load_reference
from support.traffic import together

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
SEEDED = {"seed": 1, "max_tokens": 40, "ignore_eos": True}


def text_of(choice):
    return (
        choice["text"]
        if "text" in choice
        else choice.get("message", choice.get("delta"))["content"]
    )


def joined(chunks, index=0):
    return "".join(text_of(c) for chunk in chunks for c in chunk["choices"] if c["index"] == index)


def test_a_real_model_streams_a_sensible_answer(real_server):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {
        "model": real_server.model,
        "messages": messages,
        "temperature": 0,
        "max_tokens": 300,
    }
    create = real_server.client.chat.completions.create
    text = "".join(chunk.choices[0].delta.content for chunk in create(**request, stream=True))
    assert "Paris" in text
    whole = create(**request).choices[0]
    assert (whole.message.content, whole.finish_reason) == (text, "stop")


@pytest.mark.parametrize(
    ("path", "prompt", "choices"),
    [(CHAT, {"messages": HELLO}, 2), (TEXT, {"prompt": ["é ", [5, 6]], "echo": True}, 4)],
)
def test_a_stream_says_what_the_whole_reply_says(server, path, prompt, choices):
    whole = server.ask(path, **prompt, **SEEDED, n=2)
    *chunks, last = server.events(
        path, **prompt, **SEEDED, n=2, stream_options={"include_usage": True}
    )
    texts = [text_of(choice) for choice in whole["choices"]]
    assert [joined(chunks, index) for index in range(choices)] == texts
    assert len(set(texts)) == choices and "\ufffd" in "".join(texts)  # broken characters occur
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 40 * choices)
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert {chunk["id"] for chunk in chunks} == {last["id"]}
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert list(filter(None, reasons)) == ["length"] * choices
    if path == CHAT:
        assert all(chunk["usage"] is None for chunk in chunks)
        assert sum("role" in chunk["choices"][0]["delta"] for chunk in chunks) == choices


def test_usage_can_come_with_every_chunk(server):
    options = {"continuous_usage_stats": True}
    chunks = server.events(CHAT, messages=HELLO, **SEEDED, stream_options=options)
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == list(range(1, 41))


def test_logprobs_are_those_of_transformers(serve, tiny_model):
    server, model = serve(f"{tiny_model}:float"), load_reference(tiny_model)

    def reference(tokens):
        with torch.no_grad():
            return model(torch.tensor([tokens])).logits[0].log_softmax(-1)

    prompt = list(range(30, 110))
    expected = reference(prompt)
    for _ in range(2):  # the second time, the prompt is in the cache
        reply = server.ask(TEXT, prompt=prompt, echo=True, logprobs=3, max_tokens=0)
        logprobs = reply["choices"][0]["logprobs"]
        first, *scores = logprobs["token_logprobs"]
        assert first is None and reply["usage"]["completion_tokens"] == 0
        assert scores == pytest.approx(expected[range(79), prompt[1:]].tolist(), abs=0.02)
        best = [max(top.values()) for top in logprobs["top_logprobs"][1:]]
        assert best == pytest.approx(expected[:-1].max(-1).values.tolist(), abs=0.02)

    # Sampling settings change the token, and not its logprob.
    skew = {"temperature": 0.3, "top_k": 5, "logit_bias": {"77": 100}, "presence_penalty": 1}
    reply = server.ask(CHAT, messages=HELLO, max_tokens=2, logprobs=True, top_logprobs=4, **skew)
    expected = reference(server.ask("/tokenize", messages=HELLO)["tokens"] + [77])[-2:]
    for entry, row in zip(reply["choices"][0]["logprobs"]["content"], expected, strict=True):
        assert entry["logprob"] == pytest.approx(row[77].item(), abs=0.02)
        top = [other["logprob"] for other in entry["top_logprobs"]]
        assert top == pytest.approx(row.topk(4).values.tolist(), abs=0.02)


def test_a_greedy_token_scores_exactly_as_the_best_alternative(server):
    reply = server.ask(TEXT, prompt="a", logprobs=1, temperature=0, ignore_eos=True)
    logprobs = reply["choices"][0]["logprobs"]
    assert len(logprobs["tokens"]) == 16
    assert logprobs["token_logprobs"] == [max(top.values()) for top in logprobs["top_logprobs"]]


def test_answers_are_identical_alone_cached_batched_and_preempted(server, serve, tiny_model):
    options = {"logprobs": 2, "max_tokens": 300, "ignore_eos": True}
    bodies = [
        {"prompt": list(range(20 + seed, 90 + seed)), "seed": seed, "frequency_penalty": seed % 2}
        | options
        for seed in range(6)
    ]
    alone = [server.ask(TEXT, **body)["choices"] for body in bodies]
    again = server.ask(TEXT, **bodies[0])
    assert again["choices"] == alone[0]
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 64
    small = serve(tiny_model, "--kv-cache-memory", "384KiB", "--max-num-batched-tokens", 48)
    assert [reply["choices"] for _, reply in together(small, TEXT, bodies)] == alone
    assert small.replica()["preemptions"] > 0


def test_a_stop_string_never_leaks(server):
    text = text_of(server.ask(TEXT, prompt="a", **SEEDED)["choices"][0])
    for start in range(3, len(text) - 9, 7):
        stop = text[start : start + 9]
        chunks = server.events(TEXT, prompt="a", **SEEDED, stop=["never", stop])
        assert joined(chunks) == text[: text.index(stop)]
        assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


def test_end_tokens_stop_unless_told_otherwise(server, tiny_model):
    end = json.loads((tiny_model / "config.json").read_text())["eos_token_id"]

    def outcome(token, **fields):
        reply = server.ask(CHAT, messages=HELLO, max_tokens=8, logit_bias={token: 100}, **fields)
        return reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]

    assert outcome(end) == (1, "stop")
    assert outcome(end, min_tokens=4) == (5, "stop")
    assert outcome(end, ignore_eos=True) == (8, "length")
    assert outcome(77, stop_token_ids=[77], ignore_eos=True) == (1, "stop")


def test_an_answer_without_a_limit_fills_the_context(server):
    reply = server.ask(CHAT, messages=HELLO * 170, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 2048


def test_nulls_parts_and_unknown_fields_change_nothing(server):
    names = "n stop top_p tools tool_choice logprobs logit_bias response_format stream_options"
    plain = [{"role": "system", "content": "Be brief"}, *HELLO]
    parts = [{"role": "developer", "content": [{"type": "text", "text": "Be brief"}]}, *HELLO]
    extras = dict.fromkeys(names.split()) | {"user": "me", "store": True, "metadata": {"a": "b"}}
    expected = server.ask(CHAT, messages=plain, **SEEDED)["choices"]
    assert server.ask(CHAT, messages=parts, **SEEDED, **extras)["choices"] == expected


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"model": "other"}, 404, "model"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "king", "content": "a"}]}, 400, "messages[0].role"),
        ({"n": 10**6}, 400, "n"),
        ({"seed": 2**63}, 400, "seed"),
        ({"stop": [1]}, 400, "stop"),
        ({"temperature": -1}, 400, "temperature"),
        ({"logit_bias": {"512": 1}}, 400, "logit_bias"),
        ({"stop_token_ids": [-1]}, 400, "stop_token_ids"),
        ({"max_tokens": 2**31 - 1}, 400, "messages"),
        ({"audio": {"voice": "a"}}, 400, "audio"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, status, param):
    response = server.post(CHAT, **{"messages": HELLO, **fields}, stream=True)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


@pytest.mark.parametrize("prompt", ["", [], [[]], [512], [-1], [1.5], [["a"]], {}])
def test_a_bad_prompt_is_refused(server, prompt):
    assert server.post(TEXT, prompt=prompt).json()["error"]["param"] == "prompt"


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b"[" * 10**6],
    ids=lambda body: repr(body[:20]),
)
def test_a_bad_body_is_refused(server, body):
    assert server.http.post(server.url + TEXT, content=body).status_code == 400


def test_logit_bias_has_the_documented_limit(serve, tiny_models):
    server = serve(tiny_models("llama2"), "--threads", 1)
    server.ask(TEXT, prompt="a", max_tokens=1, logit_bias=dict.fromkeys(range(4096), 1))
    error = server.post(TEXT, prompt="a", logit_bias=dict.fromkeys(range(4097), 1)).json()["error"]
    assert error["param"] == "logit_bias" and "4096" in error["message"]


def test_overflow_gives_both_sizes(server):
    error = server.post(TEXT, prompt=[5] * 2040).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert "maximum context length is 2048" in error["message"] and "2056" in error["message"]


def test_a_huge_prompt_is_refused_from_its_start(server):
    text = "é" * 10**6
    count = server.ask("/tokenize", prompt=text)["count"]
    for path, body in [
        (TEXT, {"prompt": text}),
        (CHAT, {"messages": [{"role": "user", "content": text}]}),
        ("/v1/responses", {"input": text}),
    ]:
        error = server.post(path, **body).json()["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", *body)
        estimate = int(error["message"].partition("about ")[2].partition(".")[0])
        assert estimate == pytest.approx(count, rel=0.01)


def test_tokenizing_matches_the_libraries(server, tiny_model):
    reference = PreTrainedTokenizerFast.from_pretrained(tiny_model)
    text = "naïve <|im_end|> 😀"
    tokens = server.ask("/tokenize", prompt=text)["tokens"]
    assert tokens == reference.encode(text)
    assert server.ask("/detokenize", tokens=tokens) == {"prompt": text}
    chat = reference.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    assert server.ask("/tokenize", messages=HELLO)["tokens"] == chat
    typed = server.ask("/tokenize", messages=[{"role": "user", "content": text}])["tokens"]
    assert typed.count(reference.eos_token_id) == 1
    info = requests.get(f"{server.url}/tokenizer_info").json()
    assert (info["eos_token"], info["bos_token"]) == (reference.eos_token, None)
    assert info["chat_template"] == reference.chat_template


def test_llama2_keeps_its_spaces_and_has_one_bos(serve, tiny_models):
    folder = tiny_models("llama2")
    server, reference = serve(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert server.ask("/tokenize", messages=HELLO)["tokens"].count(1) == 1
    words = {"logit_bias": {reference.token_to_id("▁the"): 100}, "max_tokens": 2}
    assert joined(server.events(TEXT, prompt="a", **words)) == " the the"
    assert joined(server.events(CHAT, messages=HELLO, **words)) == "the the"
    error = server.post(CHAT, messages=HELLO * 2).json()["error"]
    assert "messages[1]" in error["message"] and "alternate" in error["message"]
