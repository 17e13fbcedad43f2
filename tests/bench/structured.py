"""Samples answers under varied schemas and validates each; then times decoding under a grammar."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import jsonschema
import requests

from bench.serving import QUAROT, make_parser
from support.schemas import SCHEMAS, response_format, several
from support.server import running_server

CHAT = "/v1/chat/completions"


def is_valid(server, seed):
    name = list(SCHEMAS)[seed % len(SCHEMAS)]
    messages = [{"role": "user", "content": f"Make up an example of this, as JSON: {name}"}]
    reply = server.ask(CHAT, messages=messages, seed=seed, response_format=response_format(name))
    text = reply["choices"][0]["message"]["content"]
    try:
        formats = jsonschema.FormatChecker()
        jsonschema.validate(json.loads(text), SCHEMAS[name], format_checker=formats)
    except (ValueError, jsonschema.ValidationError) as error:
        print(f"seed {seed}, {name}: {text!r}: {error}")
        return False
    return True


def tokens_per_second(server, streams, tokens, seed, **fields):
    body = {"prompt": "JSON:", "n": streams, "max_tokens": tokens, "seed": seed, "ignore_eos": True}
    start = time.perf_counter()
    reply = requests.post(f"{server.url}/v1/completions", json=body | fields).json()
    return reply["usage"]["completion_tokens"] / (time.perf_counter() - start)


def print_slowdown(server, streams, flags):
    free, held = [], []
    for seed in range(flags.repetitions):
        # Too long a list to finish, and a new schema each time, so that no mask is cached yet.
        schema = several(SCHEMAS["order"], flags.tokens, flags.tokens + streams * 100 + seed)
        wanted = {"type": "json_schema", "json_schema": {"name": "orders", "schema": schema}}
        free.append(tokens_per_second(server, streams, flags.tokens, seed))
        held.append(tokens_per_second(server, streams, flags.tokens, seed, response_format=wanted))
    slowdown = 1 - median(held) / median(free)
    print(f"| {streams} | {median(free):.1f} | {median(held):.1f} | {slowdown:+.1%} |")


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--answers", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--repetitions", type=int, default=5)
    flags = parser.parse_args()
    with running_server(QUAROT, flags.model) as server, ThreadPoolExecutor(32) as pool:
        valid = sum(pool.map(lambda seed: is_valid(server, seed), range(flags.answers)))
        print(f"{valid} of {flags.answers} answers are valid, over {len(SCHEMAS)} schemas\n")
        print("| Streams | Free, tokens/s | Under a grammar | Slowdown |\n|---|---|---|---|")
        for streams in (1, 16):
            print_slowdown(server, streams, flags)
    sys.exit(valid < flags.answers)


if __name__ == "__main__":
    main()
