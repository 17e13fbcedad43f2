"""Keys, limits, clients that misbehave, and stopping."""

import contextlib
import json
import os
import shutil
import signal
import socket

import openai
import pytest
import requests

from support.programs import proc_status, raise_open_file_limit
from support.server import KEY
from support.traffic import slowed

HELLO = [{"role": "user", "content": "Hello"}]
# A million tokens, so it is still open whenever a test looks.
ENDLESS = {"prompt": ["a"] * 4, "n": 128, "max_tokens": 2040, "ignore_eos": True}


def connect(server):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
    return connection


def send(server, **fields):
    """A connection that has sent a request, and reads nothing."""
    body, connection = json.dumps(ENDLESS | fields), connect(server)
    head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def read_to_end(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def load(server):
    replica = server.replica()
    return replica["running"], replica["waiting"], replica["kv_pages_used"]


def open_stream(server):
    return server.client.completions.create(
        model=server.model, prompt="a", stream=True, extra_body=ENDLESS
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_cancels_running_and_queued_work(server, stream):
    with send(server, stream=stream):
        server.wait_until(lambda: load(server)[:2] == (64, 448))
        with send(server, stream=stream):
            server.wait_until(lambda: load(server)[1] > 448)
        server.wait_until(lambda: load(server)[1] <= 448, timeout=5)
    server.wait_until(lambda: load(server) == (0, 0, 0), timeout=5)
    server.ask("/v1/completions", prompt="a")


@pytest.mark.parametrize(
    "flags",
    [("--max-unread-size", "64KiB"), ("--max-unread-size", "1GiB", "--client-timeout", 0.3)],
)
def test_a_client_that_does_not_read_is_dropped(serve, tiny_model, flags):
    server = serve(tiny_model, *flags)
    stalled = send(server, stream=True, logprobs=20)
    server.wait_until(lambda: load(server)[0] > 0)
    server.wait_until(lambda: load(server) == (0, 0, 0))
    assert b"[DONE]" not in read_to_end(stalled)


def test_a_client_that_does_not_read_holds_up_nobody(serve, tiny_model):
    server = serve(tiny_model, "--max-unread-size", "1GiB")
    with send(server, stream=True, logprobs=20, prompt="a", n=24, max_tokens=400) as slow:
        server.wait_until(lambda: load(server)[0] > 0)
        server.wait_until(lambda: load(server) == (0, 0, 0))  # 9 MB, more than sockets hold
        server.ask("/v1/completions", prompt="a")
        with slow.makefile("rb") as file:
            assert b"data: [DONE]\n" in iter(file)


def test_slow_and_idle_connections_are_closed(serve, tiny_model):
    limits = ["--header-timeout", 0.5, "--idle-timeout", 0.5, "--client-timeout", 0.5]
    server = serve(tiny_model, *limits)
    sent = [
        b"",
        b"GET /live HTTP/1.1\r\nHo",
        b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{",
        b"GET /live HTTP/1.1\r\n\r\n" * 2,
    ]
    connections = [connect(server) for _ in sent]
    for connection, request in zip(connections, sent, strict=True):
        connection.sendall(request)
    assert [read_to_end(each).count(b"200 OK") for each in connections] == [0, 0, 0, 2]


def test_a_full_or_slow_queue_is_a_503_before_any_200(serve, tiny_model):
    server = serve(tiny_model, "--max-num-seqs", 1, "--max-queued", 512, "--queue-timeout", 0.2)
    with send(server):
        server.wait_until(lambda: load(server)[0] == 1)
        for n, cause in [(128, "is full"), (1, "waited")]:
            response = server.post("/v1/completions", prompt="a", n=n, stream=True)
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
            assert cause in response.text


def test_routes_methods_sizes_and_ids(server):
    assert server.http.get(f"{server.url}/v1/nothing").status_code == 404
    assert server.http.get(f"{server.url}/v1/completions").headers["Allow"] == "POST"
    large = server.post("/tokenize", prompt="a" * (8 << 20))
    logged = f'{large.headers["x-request-id"]} tenant="default" outcome=refused status=413'
    assert large.status_code == 413
    server.wait_until(lambda: logged in server.log())
    assert server.client.models.retrieve(server.model).id == server.model
    for offered, kept in [("a-1", True), ("a b", False)]:
        response = server.http.get(f"{server.url}/health", headers={"x-request-id": offered})
        assert (response.headers["x-request-id"] == offered) == kept


def test_a_foreign_site_is_refused(server):
    for headers in ({"Host": "example.test"}, {"Origin": "http://example.test"}):
        assert server.http.get(f"{server.url}/v1/models", headers=headers).status_code == 403


def test_a_key_closes_every_route_but_the_probes_and_the_page(serve, tiny_model):
    server = serve(tiny_model, "--api-key", f"{KEY}\r\n")  # as from a secret made of a file
    for path in ["/v1/models", "/v1/responses", "/tokenize", "/tokenizer_info", "/nothing"]:
        for header in ["", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", KEY]:
            response = server.http.get(server.url + path, headers={"Authorization": header})
            assert response.status_code == 401
    assert all(requests.get(server.url + path).ok for path in ["/", "/health", "/live"])
    assert server.client.completions.create(model=server.model, prompt="a").choices
    assert KEY not in server.stop()


def test_shutdown_lets_open_streams_finish(serve, tiny_model):
    server = serve(tiny_model, "--max-num-seqs", 1)
    with send(server):
        server.wait_until(lambda: load(server)[0] == 1)
        waiting = send(server, stream=True, prompt="a", max_tokens=1)
        server.wait_until(lambda: load(server)[1] > 512)
        server.process.terminate()
        server.wait_until(lambda: requests.get(f"{server.url}/health").status_code == 503)
        assert requests.get(f"{server.url}/live").ok
        assert server.post("/v1/completions", prompt="a").status_code == 503
    assert b"data: [DONE]" in read_to_end(waiting)
    assert server.process.wait(30) == 0


def test_shutdown_ends_late_streams_with_an_error(serve, tiny_model):
    server = serve(tiny_model, "--shutdown-timeout", 0)
    stream = open_stream(server)
    server.process.terminate()
    with pytest.raises(openai.APIError, match="shutting down"):
        list(stream)
    assert server.process.wait(30) == 0


def test_a_stuck_rank_that_cannot_be_rebuilt_is_fatal(serve, run_quarot, tiny_model, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    run_quarot("quantize", tiny_model, "--scheme", "w8a8kv8", "-o", checkpoint)
    server = serve(checkpoint, "--tensor-parallel-size", 2, "--rank-timeout", 1)
    client, request = server.client, {"model": server.model, "extra_body": {"ignore_eos": True}}
    with slowed(server.url):
        stream = client.responses.create(input="a", stream=True, **request)
        os.kill(server.replica()["ranks"][1]["pid"], signal.SIGSTOP)
        shutil.rmtree(checkpoint)
        with pytest.raises(openai.APIError, match="rank 1"):
            list(stream)
    assert server.process.wait(30) == 1
    assert "rank 1 made no progress for 1 s" in server.log().splitlines()[-1]


def test_a_burst_of_connections_gives_its_memory_back(serve, tiny_model):
    count = 4000
    if raise_open_file_limit() < 2 * count:
        pytest.skip("too few files may be open")
    server = serve(tiny_model, "--threads", 1, "--header-timeout", 300)
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))

    def kilobytes():
        return proc_status(server.process.pid, "RssAnon")

    server.ask("/v1/completions", prompt="a", max_tokens=1)
    before = kilobytes()
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(address))
        server.wait_until(lambda: kilobytes() > before + 2 * count)
    server.wait_until(lambda: kilobytes() < before + 2 * count)  # half a page for each
