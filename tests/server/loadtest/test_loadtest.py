"""`quarot loadtest` against a mock. Times have lower bounds only, which a busy machine keeps."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
from collections import Counter

import pytest
from tokenizers import Tokenizer

from support.mock_openai import DONE, MockOpenAi, event, piece
from support.programs import run_program

MARKUP = '<script>document.title = "ran"</script><img src=x> \x1b[2J&amp;'


def prompts(mock):
    return [request["messages"][-1]["content"] for request in mock.requests]


def test_closed_loop_counts_and_delays(load, mock):
    mock.ttft, mock.gap, mock.tokens_per_chunk = 0.1, 0.02, 2
    result = load("--num-prompts 6 --max-concurrency 3 --output-len 10 --ignore-eos --api-key k")
    assert (result["completed"], result["failed"], result["loop"]) == (6, 0, "closed")
    assert (result["prompt_tokens"], result["output_tokens"]) == (42, 60)
    assert result["ttft_ms"]["curve"][0] >= 100  # the chunk with only a role is not output
    assert result["e2el_ms"]["curve"][0] >= 180
    assert result["output_tokens_per_s"] == pytest.approx(60 / result["duration_s"])
    assert mock.most_open <= 3
    assert [(r["key"], r["model"], r["ignore_eos"]) for r in mock.requests] == [
        ("Bearer k", "mock", True)
    ] * 6


def test_open_loop_counts_the_wait_in_the_client(load, mock):
    mock.ttft = 0.1
    result = load("--num-prompts 5 --request-rate 1e5 --max-concurrency 1 --output-len 1")
    assert result["loop"] == "open"
    assert result["ttft_ms"]["max"] >= 495


def test_open_loop_keeps_to_its_rate(load):
    assert load("--num-prompts 11 --request-rate 40 --burstiness 1e6")["duration_s"] >= 0.245


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([piece("a"), piece(finish="stop")], "without [DONE]"),
        ([piece("a"), DONE], "without a finish reason"),
        ([piece("a", "stop"), event({"error": {"message": "rank died"}}), DONE], "rank died"),
        ([b"data: {oops\n\n", DONE], "not JSON"),
        ((429, {"error": {"message": "slow down"}}), "HTTP 429: slow down"),
    ],
)
def test_a_fault_is_a_failure_and_is_not_retried(load, mock, script, error):
    mock.script = lambda body: script if len(mock.requests) == 2 else mock.paced(body)
    result = load("--num-prompts 3 --max-concurrency 1 --output-len 2")
    assert (result["completed"], result["failed"], len(mock.requests)) == (2, 1, 3)
    assert result["output_tokens"] == 4
    assert error in result["errors"][0]["error"]


def test_reasoning_and_tool_calls_are_output(load, mock):
    deltas = [{"reasoning_content": "a"}, {"tool_calls": [{"function": {"arguments": "{"}}]}]
    deltas += [{"tool_calls": [], "reasoning": None, "refusal": "no"}]
    chunks = [{"error": None, "usage": None, "choices": [{"delta": delta}]} for delta in deltas]
    mock.script = lambda body: [*map(event, chunks), piece(finish="tool_calls"), DONE]
    assert load("--num-prompts 1")["output_tokens"] == 2


def test_a_timeout_and_a_closed_port(load, mock):
    mock.ttft = 5
    result = load("--num-prompts 1 --timeout 0.2 --model m", status=1)
    assert "timed out" in result["errors"][0]["error"]
    assert result["ttft_ms"]["p50"] is None
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{unused.getsockname()[1]}"
        assert load("--num-prompts 2 --model m", url=url, status=1)["failed"] == 2


@pytest.mark.parametrize("framing", [("Transfer-Encoding", "chunked"), ("Connection", "close")])
def test_events_in_any_framing(load, mock, framing):
    stream = b": ping\n\n" + piece("é") + piece("b", "stop").replace(b"data: ", b"data:") + DONE
    mock.framing = framing
    mock.script = lambda body: [bytes([byte]) for byte in stream.replace(b"\n", b"\r\n")[:-2]]
    result = load("--num-prompts 1", url=mock.url + "/v1/")
    assert (result["completed"], result["output_tokens"], result["without_usage"]) == (1, 2, 1)


def test_https_checks_the_certificate(load, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    flags = "-x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    run_program("openssl", "req", *flags.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    trust = {"SSL_CERT_FILE": certificate}
    with MockOpenAi(tls) as server:
        assert load("--num-prompts 2", url=server.url, env=trust)["completed"] == 2
        for url, env in [(server.url, {}), (server.url.replace("127.0.0.1", "localhost"), trust)]:
            result = load("--num-prompts 1 --model m", url=url, env=env, status=1)
            assert "TLS failed" in result["errors"][0]["error"]


@pytest.mark.parametrize("length", [1, 2, 37, 300])
def test_prompts_have_the_asked_length(load, mock, tiny_model, length):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    mock.tokenize = lambda text: tokenizer.encode(text, add_special_tokens=False).ids
    load(f"--num-prompts 8 --input-len {length} --output-len 1")
    assert {len(mock.tokenize(prompt)) for prompt in prompts(mock)} == {length}


def test_without_tokenize_a_word_is_a_real_token(load, mock, data_dir):
    load("--num-prompts 4 --input-len 1000 --output-len 1")
    files = sorted(data_dir.glob("models/*/tokenizer.json"))
    assert files
    for tokenizer in map(Tokenizer.from_file, map(str, files)):
        assert {len(tokenizer.encode(p, add_special_tokens=False)) for p in prompts(mock)} == {1000}


def test_shared_prefixes_and_seeds(load, mock):
    flags = "--num-prompts 6 --prefix-len 20 --num-prefixes 2 --input-len 10 --output-len 1"
    for seed in ["--seed 1", "--seed 1", ""]:
        load(f"{flags} {seed}")
    first, second, third = (set(prompts(mock)[i : i + 6]) for i in (0, 6, 12))
    assert first == second and not first & third
    assert {len(prompt.split()) for prompt in first} == {30}
    assert list(Counter(tuple(prompt.split()[:20]) for prompt in first).values()) == [3, 3]


def test_turns_carry_the_real_answers(load, mock):
    assert load("--num-prompts 1 --turns 3 --output-len 2")["completed"] == 3
    before, last = mock.requests[1]["messages"], mock.requests[2]["messages"]
    assert last[:4] == [*before, {"role": "assistant", "content": " w0 w1"}]


def test_completions_and_extra_fields(load, mock):
    extra = '{"top_k": 5, "stream_options": null}'
    load("--num-prompts 1 --input-len 4 --endpoint /v1/completions --extra-body", extra)
    [request] = mock.requests
    assert (len(request["prompt"].split()), request["top_k"]) == (4, 5)
    assert "stream_options" not in request


def test_json_lines(load, mock, tmp_path):
    history = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    parts = {"role": "user", "content": [{"type": "text", "text": "two"}]}
    rows = [{"prompt": "one", "output_tokens": 5}, {"messages": [*history, parts]}]
    file = tmp_path / "prompts.jsonl"
    file.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)))
    load("--num-prompts 2 --dataset", file)
    assert {r["max_tokens"]: r["messages"] for r in mock.requests} == {
        5: [{"role": "user", "content": "one"}],
        128: [*history, {"role": "user", "content": "two"}],
    }


def test_sharegpt(load, mock, tmp_path):
    said = [("gpt", "stray"), ("Human", "one"), ("gpt", "x" * 9), ("human", "two"), ("human", "3")]
    entry = {"conversations": [{"from": who, "value": text} for who, text in said]}
    file = tmp_path / "sharegpt.json"
    file.write_text(json.dumps([{"conversations": []}, entry], indent=2))
    load("--num-prompts 1 --turns 2 --dataset", file)
    assert [m["content"] for m in mock.requests[-1]["messages"]] == ["one", " w0 w1 w2", "two"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "has no prompts"),
        ('{"prompt": "a"}\n{"text": "b"}', "line 2"),
        ('{"prompt": "a",}', "column 16: unexpected '}'"),
        ('{"prompt": "a", "max_tokens": 0}', "max_tokens"),
        ('[{"messages": [{"role": "robot", "content": ""}]}]', "entry 1: the role 'robot'"),
    ],
)
def test_a_bad_dataset_is_named(run_quarot, mock, tmp_path, text, error):
    (file := tmp_path / "bad.jsonl").write_text(text)
    assert (
        error in run_quarot("loadtest", "--base-url", mock.url, "--dataset", file, status=1).stderr
    )


def test_tenants(load, mock, tmp_path):
    (tmp_path / "key").write_text("first\r\n")
    (tmp_path / "tenants.yaml").write_text(f"""
tenants:
  - name: a
    weight: 9
    keys: [sha256: {"ab" * 32}, {{env: OLD, expires: 2001-01-01}}, file: key]
  - {{name: hashed, keys: [sha256: {"cd" * 32}]}}
  - {{name: b, keys: [env: SECOND]}}
""")
    flags = "--num-prompts 8 --tenant-share b=3 --tenants"
    result = load(flags, tmp_path / "tenants.yaml", env={"SECOND": "second"})
    assert Counter(r["key"] for r in mock.requests) == {"Bearer first": 2, "Bearer second": 6}
    assert [(t["name"], t["completed"]) for t in result["tenants"]] == [("a", 2), ("b", 6)]
    assert "second" not in json.dumps(result)


def test_sweep(load, mock):
    mock.script = lambda body: mock.paced(body) if len(mock.requests) <= 4 else (503, {})
    result = load("--num-prompts 2 --request-rate 100 --sweep --goodput ttft:60000,tpot:60000")
    assert result["max_request_rate"] == result["request_rate"] == 200
    assert [run["good_fraction"] for run in result["runs"]] == [1, 1, 0, 0, 0, 0]
    assert len(set(prompts(mock))) == 12


def test_a_sweep_that_finds_no_rate_exits_3(load, mock):
    mock.ttft = 0.01
    result = load("--num-prompts 1 --request-rate 100 --sweep --goodput ttft:5", status=3)
    assert result["max_request_rate"] is None


def test_an_interrupt_keeps_the_results(quarot_binary, mock, tmp_path):
    mock.script = lambda body: mock.paced(body) if len(mock.requests) < 3 else time.sleep(9)
    file = tmp_path / "result.json"
    command = [quarot_binary, "loadtest", "--base-url", mock.url, "--max-concurrency=1", "-o", file]
    with subprocess.Popen(command) as process:
        while len(mock.requests) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    result = json.loads(file.read_text())
    assert (process.returncode, result["completed"], result["interrupted"]) == (1, 2, True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--sweep"],
        ["--goodput", "speed:1"],
        ["--request-rate", "0"],
        ["--request-rate", "nan"],
        ["--api-key", "a\r\nHost: b"],
        ["--extra-body", "[]"],
        ["--dataset", "a.jsonl", "--input-len", "3"],
    ],
)
def test_usage_errors(run_quarot, mock, flags):
    run_quarot("loadtest", "--base-url", mock.url, *flags, status=2)


def test_the_page_sets_runs_side_by_side(load, mock, run_quarot, tmp_path):
    load("--num-prompts 2 --request-rate 100", output="ours.json")
    mock.model = MARKUP
    mock.script = lambda body: (500, {"error": {"message": MARKUP}})
    load("--num-prompts 2 --name", MARKUP, output="theirs.json", status=1)
    page, runs = tmp_path / "page.html", [tmp_path / "ours.json", tmp_path / "theirs.json"]
    assert "\x1b" not in run_quarot("loadtest", "--compare", *runs, "-o", page).stdout

    flags = "--headless --no-sandbox --disable-background-networking --dump-dom"
    dom = run_program(
        "chromium", *flags.split(), f"--user-data-dir={tmp_path}/b", page.as_uri()
    ).stdout
    assert "<title>quarot loadtest</title>" in dom
    assert not re.search("<(script|img|link)", dom)
    assert "HTTP 500: &lt;script&gt;" in dom and "&amp;amp;" in dom
    assert dom.count("<svg") == 5 and "ours: open loop, 100/s" in dom
    assert not re.search(r"\b(nan|inf)\b", dom)


def chat(quarot_binary, mock, typed, *flags):
    command = [quarot_binary, "chat", "--base-url", mock.url, *flags]
    return subprocess.run(command, input=typed, capture_output=True, text=True, timeout=60)


def test_chat_keeps_and_clears_its_history(quarot_binary, mock):
    process = chat(quarot_binary, mock, "a\r\n\nb\n/clear\nc\n/quit\nd\n", "--system-prompt=s")
    assert (process.returncode, process.stdout) == (0, " w0 w1 w2\n" * 3)
    assert [[m["content"] for m in r["messages"]] for r in mock.requests] == [
        ["s", "a"],
        ["s", "a", " w0 w1 w2", "b"],
        ["s", "c"],
    ]


def test_chat_sends_no_control_characters(quarot_binary, mock):
    error = event({"error": {"message": "bad\x1b[2J"}})
    mock.script = lambda body: [piece("é\x1b"), piece("]0;x\x07\x9b2J\r\x08\x7f\tb\n"), error]
    process = chat(quarot_binary, mock, "a\n")
    assert (process.returncode, process.stdout) == (1, "é]0;x2J\tb\n\n")
    assert "bad[2J" in process.stderr


def test_chat_in_a_terminal_goes_on_after_an_interrupt(quarot_binary, mock):
    mock.gap = 30
    typist, terminal = os.openpty()
    command = [quarot_binary, "chat", "--base-url", mock.url]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(typist, b"a\n")
        assert process.stdout.read(3) == b" w0"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read(1) == b"\n"
        mock.gap = 0  # not earlier, or the first stream could send its next word in time
        os.write(typist, b"b\n/quit\n")
        assert process.stdout.read() == b" w0 w1 w2\n"
    os.close(typist)
    os.close(terminal)
    assert process.returncode == 0
