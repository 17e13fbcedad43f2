"""The gRPC service, through Google's Python client and reflection, against the HTTP API."""

import json
import re
import signal

import grpc
import pytest
import requests
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

SERVICE = "quarot.v1.Inference"
BEARER = "Bearer test-key"
HELLO = [{"role": "user", "content": "Hello é"}]
ENDLESS = {"prompt": "a", "n": 48, "max_tokens": 2000, "ignore_eos": True, "top_logprobs": 20}


class Rpc:
    """A client that knows the service by reflection alone."""

    def __init__(self, server):
        self.server = server
        self.address = "127.0.0.1:" + re.search(r"gRPC on port (\d+)", server.log())[1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.http2.bdp_probe", 0)])
        self.database = ProtoReflectionDescriptorDatabase(self.channel)
        self.service = descriptor_pool.DescriptorPool(self.database).FindServiceByName(SERVICE)

    def call(self, name, bearer=BEARER, **fields):
        method = self.service.methods_by_name[name]
        request, response = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        send = kind(f"/{SERVICE}/{name}", request.SerializeToString, response.FromString)
        return send(request(**fields), metadata=[("authorization", bearer)], timeout=120)

    def error(self, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            list(self.call("Generate", **fields))
        return caught.value

    def http(self, path, **body):
        headers = {"Authorization": BEARER}
        return requests.post(self.server.url + path, json=body, headers=headers).json()

    def health(self, service=""):
        request = health_pb2.HealthCheckRequest(service=service)
        status = health_pb2_grpc.HealthStub(self.channel).Check(request).status
        return health_pb2.HealthCheckResponse.ServingStatus.Name(status)

    def wait_until_idle(self):
        self.server.wait_until(lambda: self.server.replica()["running"] == 0)


@pytest.fixture(scope="module")
def rpc(serve, tiny_model):
    limits = ["--max-body-size", "1MB", "--max-unread-size", "200kB"]
    return Rpc(serve(tiny_model, "--grpc-port", 0, "--api-key", "test-key", *limits))


def test_health_and_reflection_need_no_key(rpc):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(rpc.database.get_services())
    described = rpc.database.FindFileContainingSymbol("grpc.health.v1.Health")
    assert [method.name for method in described.service[0].method] == ["Check", "Watch"]
    rpc.server.wait_until(lambda: rpc.health() == rpc.health(SERVICE) == "SERVING")


def test_a_chat_equals_http(rpc):
    fields = {"messages": HELLO, "n": 2, "seed": -(2**62) - 1, "max_tokens": 12, "top_logprobs": 2}
    fields |= {"temperature": 0.9, "logit_bias": {70: 2.5}}
    *pieces, last = rpc.call("Generate", **fields)
    wanted = rpc.http("/v1/chat/completions", logprobs=True, **fields)
    for choice in wanted["choices"]:
        own = [piece for piece in pieces if piece.index == choice["index"]]
        assert "".join(piece.text for piece in own) == choice["message"]["content"]
        assert own[-1].finish_reason == choice["finish_reason"]
        assert [(t.token, t.logprob, len(t.top_logprobs)) for p in own for t in p.logprobs] == [
            (t["token"], t["logprob"], 2) for t in choice["logprobs"]["content"]
        ]
    for count in ("prompt_tokens", "completion_tokens"):
        assert getattr(last.usage, count) == wanted["usage"][count]


def test_a_scored_completion_equals_http(rpc):
    ids, fields = [40, 41, 42], {"max_tokens": 3, "temperature": 0, "echo": True}
    pieces = list(rpc.call("Generate", prompt_token_ids=ids, top_logprobs=1, **fields))
    [wanted] = rpc.http("/v1/completions", prompt=ids, logprobs=1, **fields)["choices"]
    assert "".join(piece.text for piece in pieces) == wanted["text"]
    logprobs = [t.logprob if t.HasField("logprob") else None for p in pieces for t in p.logprobs]
    assert logprobs == wanted["logprobs"]["token_logprobs"]


def test_schemas_and_tools_equal_http(rpc):
    schema = {"type": "object", "properties": {"b": {"const": 1}, "a": {"type": "boolean"}}}
    schema |= {"required": ["b", "a"], "additionalProperties": False}
    fields = {"messages": HELLO, "seed": 1, "max_tokens": 100}
    shape = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    pieces = rpc.call("Generate", response_format_json=json.dumps(shape), **fields)
    [wanted] = rpc.http("/v1/chat/completions", response_format=shape, **fields)["choices"]
    assert "".join(piece.text for piece in pieces) == wanted["message"]["content"]

    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    pieces = rpc.call("Generate", tools_json=json.dumps(tools), tool_choice="f", **fields)
    calls = [call for piece in pieces for call in piece.tool_calls if call.index == 0]
    forced = {"type": "function", "function": {"name": "f"}}
    [wanted] = rpc.http("/v1/chat/completions", tools=tools, tool_choice=forced, **fields)[
        "choices"
    ]
    got = {"name": calls[0].name, "arguments": "".join(call.arguments for call in calls)}
    assert got == wanted["message"]["tool_calls"][0]["function"]


def test_tokenizing_and_models(rpc):
    tokens = rpc.call("Tokenize", messages=HELLO).tokens
    assert tokens == rpc.http("/tokenize", messages=HELLO)["tokens"]
    assert "Hello é" in rpc.call("Detokenize", tokens=tokens).prompt
    assert rpc.call("Detokenize").prompt == ""
    assert rpc.call("ListModels").data[0].id == rpc.server.model


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"temperature": -1}, "INVALID_ARGUMENT"),
        ({"max_tokens": 10**6}, "INVALID_ARGUMENT"),
        ({"model": "other"}, "NOT_FOUND"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "INVALID_ARGUMENT"),
    ],
)
def test_errors_equal_http(rpc, fields, code):
    fields = {"messages": HELLO} | fields
    error, wanted = rpc.error(**fields), rpc.http("/v1/chat/completions", **fields)["error"]
    assert (error.code().name, error.details()) == (code, wanted["message"])
    details = dict(error.trailing_metadata())
    assert (details.get("error-code"), details["error-param"]) == (wanted["code"], wanted["param"])


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"prompt": "a", "bearer": "Bearer wrong"}, "UNAUTHENTICATED"),
        ({}, "INVALID_ARGUMENT"),
        ({"prompt": "a", "messages": HELLO}, "INVALID_ARGUMENT"),
        ({"prompt": "a", "top_p": float("nan")}, "INVALID_ARGUMENT"),
        ({"messages": HELLO, "tools_json": "[{"}, "INVALID_ARGUMENT"),
        ({"prompt": "a" * 1_000_001}, "RESOURCE_EXHAUSTED"),
    ],
)
def test_refusals(rpc, fields, code):
    assert rpc.error(**fields).code().name == code


def test_bytes_that_are_no_message(rpc):
    send = rpc.channel.unary_stream(f"/{SERVICE}/Generate")
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        list(send(b"\x1a\x01\xff", metadata=[("authorization", BEARER)]))


def test_a_hang_up_cancels(serve, tiny_model):
    rpc = Rpc(serve(tiny_model, "--grpc-port", 0, "--max-unread-size", "1GiB"))
    stream = rpc.call("Generate", **ENDLESS | {"n": 128})
    next(stream)
    stream.cancel()
    rpc.server.wait_until(lambda: "outcome=cancelled" in rpc.server.log())


def test_a_client_that_does_not_read_is_dropped_and_holds_up_nobody(rpc):
    stalled = rpc.call("Generate", **ENDLESS)
    next(stalled)
    assert list(rpc.call("Generate", prompt="a", max_tokens=2))[-1].usage.completion_tokens > 0
    rpc.wait_until_idle()
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        list(stalled)


def test_shutdown_goes_unready_and_ends_streams(serve, tiny_model):
    flags = ["--max-num-seqs", 1, "--shutdown-timeout", 2]
    rpc = Rpc(serve(tiny_model, "--grpc-port", 0, *flags))
    rpc.server.wait_until(lambda: rpc.health() == "SERVING")
    stream = rpc.call("Generate", prompt="a", n=128, max_tokens=2000, ignore_eos=True)
    next(stream)
    rpc.server.process.send_signal(signal.SIGTERM)
    rpc.server.wait_until(lambda: rpc.health() == "NOT_SERVING")
    assert dict(rpc.error(prompt="a").trailing_metadata())["retry-after"] == "1"
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        list(stream)
    assert rpc.server.process.wait(timeout=30) == 0


def test_a_busy_port_is_an_error(rpc, run_quarot, tiny_model):
    flags = ["--port", 0, "--grpc-port", rpc.address.split(":")[1]]
    assert "cannot listen for gRPC" in run_quarot("serve", tiny_model, *flags, status=1).stderr


def test_loadtest_measures_both_ports_alike(rpc, run_quarot, tmp_path):
    flags = "--num-prompts 40 --input-len 30 --output-len 8 --ignore-eos --endpoint completions"
    for url in (rpc.server.url, f"grpc://{rpc.address}"):
        command = ["loadtest", "--base-url", url, *flags.split(), "-o", tmp_path / "a.json"]
        run_quarot(*command, "--api-key", "test-key")
        result = json.loads((tmp_path / "a.json").read_text())
        counts = [result[key] for key in ("completed", "prompt_tokens", "output_tokens")]
        assert counts == [40, 40 * 30, 40 * 8]
        assert "API key" in run_quarot(*command, "--model", "m", status=1).stderr
