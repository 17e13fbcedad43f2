"""Times PyTorch's kernels on Llama-2-70B's shapes, in CUDA graphs that cycle through operands."""

import sys
import time

import torch

# rows, k
LINEARS = {"qkv": (10240, 8192), "o": (8192, 8192), "gate_up": (57344, 8192), "down": (8192, 28672)}
CYCLED_BYTES = 300 << 20  # well past the L2 cache
MIN_SECONDS = 0.3


def time_in_graph(make_call, operand_bytes):
    """make_call() gives a call on fresh random operands. Returns its microseconds, or None."""
    try:
        calls = [make_call() for _ in range(min(32, CYCLED_BYTES // operand_bytes + 1))]
        calls[0]()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for call in calls:
                call()
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return None

    def time_replays(replay_count):
        start = time.perf_counter()
        for _ in range(replay_count):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / replay_count

    time_replays(1)
    return time_replays(1 + int(MIN_SECONDS / time_replays(1))) / len(calls) * 1e6


def make_codes(*shape):
    normal = torch.randn(shape, device="cuda", dtype=torch.half)
    return (normal * 48).clamp(-127, 127).to(torch.int8)


def time_linear(kind, token_count, row_count, k):
    """`kind` is int4pack, int8 or fp8. cuBLASLt's two are padded to its least token count."""

    def make_call():
        if kind == "int4pack":
            x = make_codes(token_count, k).bfloat16()
            w = torch._convert_weight_to_int4pack(make_codes(row_count, k // 2).byte(), 8)
            scales = torch.rand(k // 128, row_count, 2, dtype=torch.bfloat16, device="cuda")
            return lambda: torch._weight_int4pack_mm(x, w, 128, scales)
        x, w = make_codes(max(token_count, 32), k), make_codes(row_count, k)
        if kind == "int8":
            return lambda: torch._int_mm(x, w.t())
        x, w = (codes.half().to(torch.float8_e4m3fn) for codes in (x, w))
        one = torch.ones((), device="cuda")
        return lambda: torch._scaled_mm(
            x, w.t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=True
        )

    return time_in_graph(make_call, row_count * k // (2 if kind == "int4pack" else 1))


def time_attention(sequence_count, query_count, context_length):
    def make_call():
        kv_shape = (sequence_count, 8, context_length, 128)
        shapes = [(sequence_count, 64, query_count, 128), kv_shape, kv_shape]
        q, k, v = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes)
        return lambda: torch.nn.functional.scaled_dot_product_attention(
            q, k, v, enable_gqa=True, is_causal=query_count > 1
        )

    return time_in_graph(make_call, max(sequence_count * context_length << 12, query_count << 16))


def time_peers(operation, token_count):
    """{peer: microseconds} for a row of `quarot doctor`'s speeds."""
    if operation in LINEARS:
        kinds = ["int4pack"] * (token_count <= 16) + ["int8", "fp8"]
        return {kind: time_linear(kind, token_count, *LINEARS[operation]) for kind in kinds}
    if operation == "prefill attention":
        return {"sdpa": time_attention(1, token_count, token_count)}
    if operation.startswith("decode attention"):
        return {"sdpa": time_attention(token_count, 1, int(operation.split()[-1]))}
    return {}
