"""Workers that join a coordinator: who is let in, and what happens when either side is lost."""

import shutil
import signal
import socket
import sys

import grpc
import pytest

from support.cluster import Cluster, Stream, namespaces_work
from support.paths import ROOT
from support.programs import run_program, wait_until
from support.traffic import slowed

REQUEST = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 40}
REQUEST |= {"ignore_eos": True}
NO_LOCAL = ("--data-parallel-size", 0)


@pytest.fixture(scope="module")
def checkpoint(run_quarot, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet") / "checkpoint"
    run_quarot("quantize", tiny_model, "--scheme", "w8a8kv8", "--threads", 1, "-o", folder)
    return folder


@pytest.fixture
def cluster(quarot_binary):
    with Cluster(quarot_binary) as running:
        yield running


def refusal(cluster, worker):
    """The reason, which both sides must have logged."""
    assert worker.process.wait(120) == 1
    reason = worker.log().splitlines()[-1].partition("refuses this worker: ")[2]
    assert reason and f"pid {worker.pid}): {reason}" in cluster.head.log(), cluster.logs()
    return reason


@pytest.mark.parametrize("flags", [["--faults", 6], ["--faults", 7, "--namespaces"]])
def test_no_stream_is_lost(checkpoint, flags):
    if "--namespaces" in flags and not namespaces_work():
        pytest.skip("network namespaces cannot be made here")
    command = [sys.executable, "-m", "bench.faults", "--model", checkpoint, *flags]
    assert "all whole and identical" in run_program(*command, cwd=ROOT / "tests").stdout


def test_ranks_on_several_hosts_answer_as_those_on_one(cluster, checkpoint):
    # The long prompt takes the exchange's other route.
    request = REQUEST | {"messages": [{"role": "user", "content": "go on " * 40}]}
    answers = []
    for nodes in 1, 2:
        cluster.serve(checkpoint, "--tensor-parallel-size", 4, "--nnodes", nodes)
        if nodes == 2:
            cluster.worker(checkpoint, "--node-rank", 1)
        cluster.await_replicas(1)
        answers.append(Stream(cluster.url, request).result())
    assert answers[0] == answers[1] != ""


def test_local_replicas_share_the_threads(serve, checkpoint):
    server = serve(checkpoint, "--data-parallel-size", 2, "--threads", 3)
    replicas = server.http.get(f"{server.admin_url}/status").json()["replicas"]
    ranks = [rank for replica in replicas for rank in replica["ranks"]]
    assert [rank["device"].partition(", ")[2] for rank in ranks] == ["2 threads)", "1 thread)"]
    assert len({server.process.pid, *(rank["pid"] for rank in ranks)}) == 3


def test_a_worker_follows_a_coordinator_that_restarts_with_another_scheme(cluster, tiny_model):
    cluster.serve(f"{tiny_model}:w8a8kv8", *NO_LOCAL)
    worker = cluster.worker()
    cluster.await_replicas(1)
    cluster.head.end()
    cluster.serve(f"{tiny_model}:w8a8kv4", *NO_LOCAL, port=cluster.port)
    cluster.await_replicas(1)
    assert Stream(cluster.url, REQUEST).result()
    assert worker.process.poll() is None


def test_every_port_takes_an_ipv6_address(cluster, checkpoint):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    cluster.serve(checkpoint, *NO_LOCAL, "--host", "::1", "--grpc-port", 0)
    cluster.worker(address=f"[::1]:{cluster.port}")
    cluster.await_replicas(1)
    assert cluster.url.startswith("http://[::1]:") and Stream(cluster.url, REQUEST).result()
    port = cluster.head.find(r"gRPC on port (\d+)")[1]
    with grpc.insecure_channel(f"[::1]:{port}") as channel:
        assert channel.unary_unary("/quarot.v1.Inference/ListModels")(b"", timeout=60)


def test_a_stream_waits_for_the_next_worker(cluster, checkpoint):
    cluster.serve(checkpoint, *NO_LOCAL)
    worker = cluster.worker()
    cluster.await_replicas(1)
    request = REQUEST | {"max_tokens": 1000}
    expected = Stream(cluster.url, request).result()
    with slowed(cluster.url):
        stream = Stream(cluster.url, request)
        assert stream.begun.wait(60)
        worker.process.terminate()
        assert worker.process.wait(30) == 0
    cluster.await_replicas(0)
    assert stream.is_alive()
    cluster.worker()
    assert stream.result() == expected


def test_a_coordinator_that_waits_for_workers_can_be_stopped(cluster, checkpoint):
    cluster.serve(checkpoint, "--tensor-parallel-size", 2, "--nnodes", 2)
    worker = cluster.worker()
    cluster.await_replicas(1)
    worker.end()
    wait_until(lambda: cluster.head.log().count("needs 1 worker") == 2, cluster.logs)
    cluster.head.process.send_signal(signal.SIGTERM)
    assert cluster.head.process.wait(30) == 0


def test_workers_are_refused_by_name(cluster, checkpoint, tiny_model, tmp_path):
    cluster.serve(checkpoint, *NO_LOCAL)
    token = tmp_path / "token"
    token.write_text("another token")
    assert "wrong token" in refusal(cluster, cluster.worker(token=token))

    # The same recipe with other weights, as GPTQ on two kinds of processor gives.
    other = shutil.copytree(checkpoint, tmp_path / "other")
    shard = max(other.glob("*.safetensors"))
    data = bytearray(shard.read_bytes())
    digit = data.index(b'.xxh3":"') + 8
    data[digit] = ord("1" if data[digit] == ord("0") else "0")
    shard.write_bytes(data)
    ours = cluster.head.find(r"with the checkpoint (.*)")[1]
    reason = refusal(cluster, cluster.worker(other))
    assert reason.startswith("its checkpoint is w8a8kv8 ") and f"coordinator's is {ours}" in reason

    def hello(version, build):
        fields = bytes([8, version, 18, 7]) + b"a token" + bytes([50, len(build)]) + build
        with grpc.insecure_channel(f"127.0.0.1:{cluster.port}") as channel:
            join = channel.stream_stream("/quarot.wire.Cluster/Join")
            with pytest.raises(grpc.RpcError) as caught:
                next(join(iter([bytes([10, len(fields)]) + fields]), timeout=60))
        return caught.value.details()

    assert "its protocol version is 1 and the coordinator's is 3" in hello(1, b"")
    assert r"its build is 0.0.1\n and the coordinator's is " in hello(3, b"0.0.1\n")

    token.write_bytes(b"\xef\xbb\xbfa token\r\n")
    cluster.worker(tiny_model, token=token)  # quantizes it, and gets the same checkpoint
    cluster.await_replicas(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve --data-parallel-size 0", "needs --worker-port"),
        ("serve --worker-port 0", "--token-file"),
        ("serve --nnodes 2 --tensor-parallel-size 3", "must divide"),
        ("serve --ssl-cert-reqs 2", "needs --ssl-ca-certs"),
        ("worker --coordinator head --token-file /dev/null", "not HOST:PORT"),
    ],
)
def test_flags_that_cannot_work_are_refused(run_quarot, tmp_path, arguments, message):
    assert message in run_quarot(*arguments.split(), tmp_path, status=2).stderr
