"""Keys, limits, isolation and usage, as tenants and their operator see them."""

import contextlib
import json
import os
import signal

import grpc
import pytest
import requests

from support import wire
from support.server import KEY
from support.tenants import bearer, complete, key_of, metric, tenants_text
from support.traffic import together

TENANTS = {
    "a": {},
    "b": {},
    "rpm": {"rpm_limit": 2},
    "tpm": {"tpm_limit": 100},
    "narrow": {"max_parallel_requests": 1, "max_queued": 100},
}
LONG = {"max_tokens": 2000, "logprobs": 20}


@pytest.fixture(scope="module")
def start(serve, tiny_model, tmp_path_factory):
    def run(*flags):
        file = tmp_path_factory.mktemp("tenants") / "tenants.yaml"
        file.write_text(tenants_text(**TENANTS))
        server = serve(tiny_model, "--threads", 1, "--api-key", KEY, "--tenants", file, *flags)
        server.file = file
        return server

    return run


@pytest.fixture(scope="module")
def server(start):
    return start("--max-num-seqs", 4, "--grpc-port", 0)


def usage(server, name):
    return requests.get(f"{server.url}/v1/usage", headers=bearer(name))


def test_no_cache_hit_crosses_tenants_whatever_the_salt(server):
    def cached(name, **salt):
        reply = complete(server, name, prompt=list(range(5, 105)), **salt).json()
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("a"), cached("a", cache_salt="s")] == [0, 96, 0]
    assert [cached("b", cache_salt=salt) for salt in ["a", "s", ""]] == [0, 0, 0]
    assert cached("b") == 96


def test_the_request_rate_gives_429_with_headers(server):
    replies = [complete(server, "rpm", stream=stream) for stream in (False, True, True)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "0", "0"]
    refusal = replies[2]
    assert wire.check_whole("", 429, refusal.content)["error"]["code"] == "rate_limit_exceeded"
    assert 1 <= int(refusal.headers["retry-after"]) <= 30
    assert refusal.headers["x-ratelimit-limit-requests"] == "2"
    assert metric(server, "request_refused_total", tenant="rpm", reason="tenant_limit") == 1
    assert complete(server, "a").status_code == 200


def test_the_token_rate_counts_answers_and_holds_over_grpc(server):
    address = "127.0.0.1:" + server.log().partition("gRPC on port ")[2].split()[0]
    metadata = [("authorization", f"Bearer {key_of('tpm')}"), ("x-request-id", "by-grpc")]
    request = b"\x1a\x01a" + b"\x28\xac\x02" + b"\x98\x01\x01"  # "a", 300 tokens, ignore_eos
    with grpc.insecure_channel(address) as channel:
        generate = channel.unary_stream("/quarot.v1.Inference/Generate")
        call = generate(request, metadata=metadata)
        assert len(list(call)) > 100
        headers = dict(call.initial_metadata())
        assert (headers["x-ratelimit-limit-tokens"], headers["x-request-id"]) == ("100", "by-grpc")
        with pytest.raises(grpc.RpcError) as caught:
            list(generate(request, metadata=metadata))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert 60 < int(dict(caught.value.trailing_metadata())["retry-after"]) <= 122
    assert complete(server, "tpm").headers["x-ratelimit-remaining-tokens"] == "0"
    server.wait_until(lambda: 'request_id=by-grpc tenant="tpm" outcome=completed' in server.log())


def test_a_tenant_queues_behind_its_own_limit_and_then_gets_429(server):
    with complete(server, "narrow", stream=True, n=100, **LONG):
        assert metric(server, "tenant_requests_running", tenant="narrow") == 1
        refusal = complete(server, "narrow", n=100)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert complete(server, "a").status_code == 200


def test_a_light_tenant_does_not_wait_for_a_flood_whose_text_stays_the_same(start):
    server = start("--max-num-seqs", 1, "--preempt-after", 0.05)
    body = {"max_tokens": 2000, "seed": 1, "stream": True}

    def text(response):
        events = [line[6:] for line in response.iter_lines() if line.startswith(b"data: {")]
        return "".join(json.loads(event)["choices"][0]["text"] for event in events)

    def preempts():  # unless the flood ends first
        flood = complete(server, "a", **body)
        assert complete(server, "b").status_code == 200
        assert text(flood) == expected
        return metric(server, "num_preemptions_total") > 0

    expected = text(complete(server, "a", **body))
    server.wait_until(preempts)


def test_a_burst_is_answered_whole_or_refused_with_retry_after(start):
    server = start("--max-num-seqs", 2, "--max-queued", 4)
    body = {"prompt": "a", "max_tokens": 300, "ignore_eos": True}
    replies = together(server, "/v1/completions", [body] * 60, bearer("a"))
    assert {response.status for response, _ in replies} == {200, 503}
    for response, reply in replies:
        assert response.getheader("retry-after") or reply["usage"]["completion_tokens"] == 300
    server.wait_until(lambda: metric(server, "kv_cache_usage_perc") == 0)


def test_edits_go_live_and_bad_ones_keep_the_old_table(start):
    server = start()
    draft, secret = server.file.with_name("draft"), server.file.with_name("secret")
    secret.write_text(key_of("one"))
    draft.write_text("tenants:\n  - {name: a, keys: [file: secret]}\n")
    assert complete(server, "a").status_code == 200
    draft.rename(server.file)
    server.wait_until(lambda: usage(server, "one").ok, timeout=5)
    assert (usage(server, "a").status_code, usage(server, "one").json()["requests"]) == (401, 1)
    secret.write_text(key_of("two"))
    server.wait_until(lambda: usage(server, "two").ok, timeout=5)

    for text, logged in [("", "line 1: tenants is missing"), ("\nx: 1", "line 2: x is not")]:
        server.file.write_text(text)
        server.wait_until(lambda logged=logged: logged in server.log(), timeout=5)
        assert usage(server, "two").ok
        assert requests.get(f"{server.url}/v1/models").status_code == 401
    assert metric(server, "tenants_file_valid") == 0


def test_an_invalid_file_stops_the_start(run_quarot, tiny_model, tmp_path):
    (tmp_path / "t.yaml").write_text("tenants:\n  - name: a\n    keys: []\n    rpm: 5\n")
    result = run_quarot("serve", tiny_model, "--tenants", tmp_path / "t.yaml", status=1)
    assert "t.yaml, line 4: rpm is not a field" in result.stderr


def test_usage_survives_a_kill_and_no_log_has_a_prompt_or_key(start, tmp_path):
    log = tmp_path / "usage.jsonl"
    server = start("--usage-log", log)
    asked = {"prompt": "a secret " * 20, "n": 2, "headers": {"x-request-id": "mine"}}
    billed = [complete(server, "a", **asked).json()["usage"] for _ in range(2)]
    assert complete(server, "a", prompt="a secret", model="a secret").status_code == 404
    server.wait_until(lambda: "outcome=refused status=404" in server.log())
    server.process.kill()
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(r["request_id"], r["completion_tokens"]) for r in records] == [("mine", 8)] * 2
    assert all(word not in log.read_text() + server.log() for word in ("secret", key_of("a")))

    log.write_text(log.read_text() + '{"version":1,"ti')
    server = start("--usage-log", log)
    billed.append(complete(server, "a").json()["usage"])
    totals = usage(server, "a").json()
    assert (totals["requests"], usage(server, "b").json()["requests"]) == (3, 0)
    for count in ("prompt_tokens", "completion_tokens", "total_tokens"):
        assert totals[count] == sum(reply[count] for reply in billed)
    assert totals["cached_tokens"] == billed[1]["prompt_tokens_details"]["cached_tokens"] > 0
    assert json.loads(log.read_text().splitlines()[-1])["completion_tokens"] == 4


def test_shutdown_keeps_its_deadline_while_a_rank_is_stuck(start):
    server = start("--tensor-parallel-size", 2, "--rank-timeout", 600, "--shutdown-timeout", 0.2)
    with complete(server, "a", stream=True, n=8, **LONG) as stream:
        pid = server.replica()["ranks"][1]["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            server.process.terminate()
            assert "shutting down" in stream.text
            assert server.process.wait(30) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
