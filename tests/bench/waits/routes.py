"""The rows that are requests to a running server."""

import os
import random
import signal
from functools import partial

import requests

from bench.waits.cost import Row, server_cost
from bench.waits.inputs import Inputs
from e2e.test_grpc import Rpc
from support.schemas import SCHEMAS, record, several, text

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
STORY = "Tell me a long story."
EXACTLY = {"ignore_eos": True, "seed": 1}
PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1}
TOP_20 = {"logprobs": True, "top_logprobs": 20}


def post(server, path, **body):
    response = requests.post(server.url + path, json=body)
    assert response.status_code == 200 and b'{"error"' not in response.content, response.text
    return response


def request_cost(server, path, **body):
    return server_cost(server, lambda: post(server, path, **body))


def unseen_prompt(inputs, tokens):
    """Token ids that are not in the prefix cache."""
    return random.Random(next(inputs.numbers)).choices(range(100, 40000), k=tokens)


def held_to(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def answer(inputs, tokens, server_of=Inputs.server, **fields):
    body = {"messages": [{"role": "user", "content": STORY}], "max_tokens": tokens} | EXACTLY
    return request_cost(server_of(inputs), CHAT, **body, stream=True, **fields)


def json_answer(inputs, tokens, **fields):
    """Too long a list to finish. Each size has a schema of its own, so no mask is cached yet."""
    schema = several(SCHEMAS["order"], tokens, tokens)
    return answer(inputs, tokens, response_format=held_to(schema), **fields)


def large_schema(inputs, properties):
    schema = record(**{f"field_{i}": text(8 + i % 32) for i in range(properties)})
    return answer(inputs, 1, response_format=held_to(schema))


def responses(inputs, tokens):
    body = {"input": STORY, "max_output_tokens": tokens, "stream": True} | EXACTLY
    return request_cost(inputs.server(), "/v1/responses", **body)


def generate_by_grpc(inputs, tokens):
    rpc = Rpc(inputs.server())
    body = {"messages": [{"role": "user", "content": STORY}], "max_tokens": tokens} | EXACTLY
    with rpc.channel:
        return server_cost(rpc.server, lambda: list(rpc.call("Generate", **body)))


def long_prompt(inputs, tokens, **fields):
    prompt = unseen_prompt(inputs, tokens)
    return request_cost(inputs.server(), COMPLETIONS, prompt=prompt, max_tokens=1, **fields)


def conversation(inputs, turns):
    server, messages = inputs.server(), []

    def talk():
        for turn in range(turns):
            messages.append({"role": "user", "content": f"Turn {turn} of {turns}. {STORY}"})
            reply = post(server, CHAT, messages=messages, max_tokens=8, **EXACTLY).json()
            messages.append(reply["choices"][0]["message"])

    return server_cost(server, talk)


def tokenize(inputs, kilobytes):
    return request_cost(inputs.server(), "/tokenize", prompt=inputs.text[: 1000 * kilobytes])


def tokenize_messages(inputs, count):
    messages = [
        {"role": ["user", "assistant"][i % 2], "content": inputs.text[100 * i : 100 * (i + 1)]}
        for i in range(count)
    ]
    return request_cost(inputs.server(), "/tokenize", messages=messages)


def detokenize(inputs, tokens):
    return request_cost(inputs.server(), "/detokenize", tokens=unseen_prompt(inputs, tokens))


def gets(inputs, rounds):
    server = inputs.server()
    paths = ["/", "/health", "/live", "/v1/models", "/v1/usage", "/tokenizer_info"]
    urls = [server.url + path for path in paths]
    urls += [server.admin_url + path for path in ["/", "/metrics", "/status"]]

    def fetch():
        with requests.Session() as session:
            for url in urls * rounds:
                session.get(url).raise_for_status()

    return server_cost(server, fetch)


def recovery(inputs, tokens):
    """From the kill of one of two ranks, after a stream's first token, to the stream's end."""
    server = inputs.server(ranks=2)
    before = server.replica()
    body = {"prompt": unseen_prompt(inputs, tokens), "max_tokens": 32, "stream": True} | EXACTLY
    with requests.post(server.url + COMPLETIONS, json=body, stream=True) as stream:

        def kill_and_read():
            os.kill(before["ranks"][1]["pid"], signal.SIGKILL)
            assert stream.text.endswith("[DONE]\n\n") and '{"error"' not in stream.text

        cost = server_cost(server, kill_and_read)
    assert server.replica()["rebuilds"] == before["rebuilds"] + 1
    return cost


def sampling_row(name, measure=answer, **fields):
    measure = partial(measure, server_of=Inputs.large_vocabulary_server, **fields)
    return Row(f"128K ids (synthetic): {name}", 200, 2000, "tokens", measure)


ANSWER = (20, 200, "tokens")
ROWS = [
    Row("Chat, streamed", *ANSWER, answer),
    Row("Chat, 20 logprobs", *ANSWER, partial(answer, **TOP_20)),
    Row("Chat, penalties", *ANSWER, partial(answer, **PENALTIES)),
    Row("Chat, under a grammar", *ANSWER, json_answer),
    Row("`/v1/responses`", *ANSWER, responses),
    Row("gRPC `Generate`", *ANSWER, generate_by_grpc),
    Row("Chat, `n` = 16", 10, 100, "tokens each", partial(answer, n=16)),
    Row("A long prompt", 400, 4000, "tokens", long_prompt),
    Row("`echo`, 5 logprobs", 100, 1000, "tokens", partial(long_prompt, echo=True, logprobs=5)),
    Row("A long conversation", 4, 40, "turns", conversation),
    Row("A new grammar's first token", 100, 1000, "properties", large_schema),
    Row("`/tokenize`, text", 400, 4000, "kB", tokenize),
    Row("`/tokenize`, messages", 2000, 20000, "messages", tokenize_messages),
    Row("`/detokenize`", 100_000, 1_000_000, "tokens", detokenize),
    Row("The nine GET routes", 10, 100, "rounds", gets),
    Row("Recovery from a killed worker", 150, 1500, "tokens", recovery),
    sampling_row("greedy", temperature=0),
    sampling_row("temperature 1"),
    sampling_row("top-p 0.9, flat", top_p=0.9),
    sampling_row("top-p 0.9, peaked", top_p=0.9, temperature=0.1),
    sampling_row("top-k 40", top_k=40),
    sampling_row("min-p 0.02, flat", min_p=0.02),
    sampling_row("20 logprobs", **TOP_20),
    sampling_row("penalties", **PENALTIES),
    sampling_row("under a grammar", json_answer),
]
