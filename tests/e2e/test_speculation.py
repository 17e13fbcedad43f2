"""Speculation changes how many steps an answer takes, and nothing else."""

import pytest

from support.tenants import metric

PROMPT = [*range(10, 50)] * 3
# The bias leaves few tokens, so that the text repeats itself.
BIAS = {str(token): 100 for token in range(10, 13)}
REQUESTS = [
    {"temperature": 0},
    {"temperature": 0.4, "seed": 3, "logit_bias": BIAS, "logprobs": 2},
    {"temperature": 1, "seed": 4, "top_p": 0.8, "n": 2},
    {"temperature": 0, "frequency_penalty": 0.5},
]


def answers(server):
    return [
        server.client.completions.create(
            model=server.model,
            prompt=PROMPT,
            max_tokens=90,
            extra_body={"ignore_eos": True},
            **request,
        ).choices
        for request in REQUESTS
    ]


def counter(server, name):
    return metric(server, f"spec_decode_num_{name}_tokens_total")


@pytest.mark.parametrize("ranks", [1, 2])
def test_answers_are_identical(serve, tiny_model, ranks):
    flags = [f"{tiny_model}:w16a16kv16", "--threads", 1, "--tensor-parallel-size", ranks]
    plain = serve(*flags, "--speculation", "off")
    expected = answers(plain)
    assert counter(plain, "accepted") == 0
    accepted = []
    for speculation in ["auto", f"{tiny_model}:w4a8kv4"]:
        server = serve(*flags, "--speculation", speculation)
        assert answers(server) == expected
        server.wait_until(lambda server=server: counter(server, "accepted") > 0)
        accepted.append(counter(server, "accepted"))
    assert accepted[1] > accepted[0]
