"""TLS on all three ports, against Python's clients and the product's own."""

import contextlib
import json
import socket
import ssl

import grpc
import pytest
import requests
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.cluster import Cluster
from support.programs import run_program

ENDLESS = {"prompt": "a", "n": 16, "max_tokens": 2000, "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """ca -> middle -> server; ca -> client; and a stranger who signs for himself."""
    folder = tmp_path_factory.mktemp("pem")
    issuers = {"ca": None, "middle": "ca", "server": "middle", "client": "ca", "stranger": None}
    for name, issuer in issuers.items():
        flags = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        flags += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        flags += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        run_program("openssl", "req", *flags.split(), cwd=folder)
    chain = (folder / "server.crt").read_text() + (folder / "middle.crt").read_text()
    (folder / "server.crt").write_text(chain, encoding="utf-8-sig", newline="\r\n")
    return folder


def ssl_flags(pem, name, prefix="--ssl-"):
    flags = [f"{prefix}ca-certs", pem / "ca.crt"]
    if name:
        flags += [f"{prefix}certfile", pem / f"{name}.crt", f"{prefix}keyfile", pem / f"{name}.key"]
    return flags


@pytest.fixture(scope="module")
def cluster(quarot_binary, tiny_model, pem):
    """Every port requires a certificate, and the only replica is a worker's."""
    with Cluster(quarot_binary) as cluster:
        flags = ["--data-parallel-size", 0, "--grpc-port", 0, "--ssl-cert-reqs", 2]
        cluster.serve(tiny_model, *flags, *ssl_flags(pem, "server"))
        cluster.rpc = "127.0.0.1:" + cluster.head.find(r"gRPC on port (\d+)")[1]
        cluster.worker(*ssl_flags(pem, "client"))
        cluster.await_replicas(1)
        yield cluster


def post(cluster, pem, path, name="client", **options):
    pair = name and (pem / f"{name}.crt", pem / f"{name}.key")
    return requests.post(cluster.url + path, verify=pem / "ca.crt", cert=pair, **options)


def connect(cluster, context, **options):
    plain = socket.create_connection(("127.0.0.1", int(cluster.url.rpartition(":")[2])), 60)
    return context.wrap_socket(plain, server_hostname="127.0.0.1", **options)


@pytest.fixture
def context(pem):
    context = ssl.create_default_context(cafile=pem / "ca.crt")
    context.load_cert_chain(pem / "client.crt", pem / "client.key")
    return context


def test_bodies_of_many_records_pass_both_ways(cluster, pem):
    text = "the quick fox " * 40_000
    tokens = post(cluster, pem, "/tokenize", json={"prompt": text}).json()["tokens"]
    assert text in post(cluster, pem, "/detokenize", json={"tokens": tokens}).json()["prompt"]


def test_requests_in_one_record_are_all_answered_and_sessions_resume(cluster, context):
    request = b"GET /live HTTP/1.1\r\nX-Pad: " + b"x" * 700 + b"\r\n"
    session = None
    for resumed in False, True:
        with connect(cluster, context, session=session, suppress_ragged_eofs=False) as client:
            client.sendall(2 * (request + b"\r\n") + request + b"Connection: close\r\n\r\n")
            answers = client.recv(1)
            session = client.session
            assert client.session_reused == resumed
            assert (answers + client.makefile("rb").read()).count(b"HTTP/1.1 200") == 3


def test_a_hang_up_cancels_the_stream(cluster, pem):
    with post(cluster, pem, "/v1/completions", json=ENDLESS, stream=True) as response:
        assert next(response.iter_lines()).startswith(b"data: ")
    logged = cluster.head.find(rf"request_id={response.headers['x-request-id']} .* outcome=(\w+)")
    assert logged[1] == "cancelled"


@pytest.mark.parametrize("name", [None, "stranger"])
def test_no_port_serves_a_client_without_a_trusted_certificate(cluster, pem, name):
    with pytest.raises(requests.ConnectionError):
        post(cluster, pem, "/tokenize", name, json={"prompt": "a"})
    with pytest.raises(requests.ConnectionError):
        requests.get(cluster.url.replace("https", "http") + "/live")

    def check_health(name):
        files = ["ca.crt", *([f"{name}.key", f"{name}.crt"] if name else [])]
        credentials = grpc.ssl_channel_credentials(*((pem / f).read_bytes() for f in files))
        with grpc.secure_channel(cluster.rpc, credentials) as channel:
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)

    check_health("client")
    with pytest.raises(grpc.RpcError):
        check_health(name)

    with contextlib.ExitStack() as stack:
        worker = cluster.worker(*(ssl_flags(pem, name) if name else []))
        stack.callback(worker.end)
        worker.find("Dialling .* again")
    assert f"pid {worker.pid})" not in cluster.head.log()


def test_the_products_clients_get_through(cluster, pem, run_quarot, tmp_path):
    sizes = ["--num-prompts", 2, "--input-len", 8, "--output-len", 8, "--ignore-eos"]
    for url in cluster.url, f"grpcs://{cluster.rpc}":
        flags = ["--base-url", url, *sizes, "-o", tmp_path / "result.json"]
        run_quarot("loadtest", *flags, *ssl_flags(pem, "client"))
        assert json.loads((tmp_path / "result.json").read_text())["completed"] == 2
        run_quarot("loadtest", *flags, *ssl_flags(pem, None), status=1)


def test_the_workers_port_alone_can_have_tls(quarot_binary, tiny_model, pem):
    with Cluster(quarot_binary) as cluster:
        flags = ssl_flags(pem, "server", "--worker-ssl-")
        cluster.serve(tiny_model, "--data-parallel-size", 0, *flags)
        cluster.worker(*ssl_flags(pem, "client"))
        cluster.await_replicas(1)
        assert cluster.url.startswith("http://")


@pytest.mark.parametrize(
    ("certificate", "key", "message"),
    [
        ("server.key", "server.key", "server.key holds no certificate"),
        ("server.crt", "ca.crt", "ca.crt holds no private key"),
        ("server.crt", "client.key", "client.key: key values mismatch"),
    ],
)
def test_a_wrong_file_is_named(run_quarot, tiny_model, pem, certificate, key, message):
    flags = ["--ssl-certfile", pem / certificate, "--ssl-keyfile", pem / key]
    assert message in run_quarot("serve", tiny_model, "--port", 0, *flags, status=1).stderr
