"""Checks the emulator's output of ptx_probe.cu against NumPy, PyTorch and CuTe's layouts.

A layout that is misread in both a kernel and the emulator passes every other test without a GPU.
"""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

THREAD_COUNT = 128
THREADS = np.arange(THREAD_COUNT)
LANES = THREADS % 32

# The probe's input, from std::mt19937 with its default seed. Thread i has row i.
WORDS = np.frombuffer(np.random.RandomState(5489).bytes(256 * 256), np.uint32).reshape(256, 64)
BYTES = WORDS.view(np.uint8)
OPERANDS = WORDS[:THREAD_COUNT]


@pytest.fixture(scope="module")
def get_output(emulated_programs):
    """Returns a function that gives a probe's results as [thread of the grid, word]."""
    lines = subprocess.check_output([emulated_programs / "emulated_ptx_probe"], text=True)
    outputs = dict(line.split(":") for line in lines.splitlines())

    def get_output(name, word_count, dtype=np.uint32, cta_count=1):
        words = np.array([int(word, 16) for word in outputs[name].split()], np.uint32)
        words = np.pad(words, (0, word_count * cta_count * THREAD_COUNT - len(words)))
        return words.reshape(word_count, -1).T.copy().view(dtype)

    return get_output


@pytest.fixture(scope="module")
def cute(emulated_programs, build_dir, tmp_path_factory):
    """The tables that cute_layouts.cc prints."""
    cutlass = build_dir / "tools/include"
    if not (cutlass / "cute").exists():
        pytest.skip("CUTLASS is missing: ./run.sh test installs it if there is micromamba")
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    command = next(e["command"] for e in entries if e["file"].endswith("emulator/scheduler.cc"))
    includes = [f"-I{path}" for path in [cutlass, *re.findall(r"-isystem (\S+)", command)]]
    source, program = Path(__file__).with_name("cute_layouts.cc"), tmp_path_factory.mktemp("cute")
    program /= "cute_layouts"
    subprocess.check_call(
        [command.split()[0], "-std=c++20", "-w", *includes, source, "-o", program]
    )
    tables = json.loads(subprocess.check_output([program], text=True).splitlines()[-1])
    return {name: np.array(table) for name, table in tables.items()}


def assemble_matrix(fragments, layout, row_count):
    """Converts fragments[thread, value] to the matrix whose column-major indices `layout` gives."""
    matrix = np.full(layout.size, np.nan)
    matrix[layout] = fragments
    return matrix.reshape(-1, row_count).T


def decode_operands(words, element_type):
    """The elements of words[thread, word], as MmaProbe::MakeOperand makes them."""
    words = np.ascontiguousarray(words)
    if element_type in ("s8", "u8"):
        return words.view(np.int8 if element_type == "s8" else np.uint8)
    if element_type == "subnormal":
        return (words & 0x83FF83FF).view(np.float16)
    if element_type == "s4":
        elements = np.stack([words.view(np.int8) << 4, words.view(np.int8)], -1) >> 4
    else:
        elements = np.stack([words % 32, words >> 27], -1).astype(int) - 16
    return elements.reshape(len(words), -1)


@pytest.mark.parametrize(
    ("name", "a_type", "b_type"),
    [
        ("s8 s8", "s8", "s8"),
        ("s8 u8", "s8", "u8"),
        ("s4 s4", "s4", "s4"),
        ("f16", "integer", "integer"),
        ("f16, subnormal A", "subnormal", "integer"),
        ("f16, subnormal B", "integer", "subnormal"),
        ("bf16", "integer", "integer"),
    ],
)
def test_mma_has_cute_layouts(get_output, cute, name, a_type, b_type):
    a_layout, b_layout, c_layout = (cute[f"{name.split(',')[0]} {x}"] for x in "ABC")
    is_float = "f16" in name
    actual = get_output(f"mma {name}", 4, np.float32 if is_float else np.int32)
    unit = 2.0**-24 if "subnormal" in name else 1
    initial = unit * np.array([[1, 2, 3, 4 if is_float else lane] for lane in range(32)])
    for warp in np.split(THREADS, 4):
        a = assemble_matrix(decode_operands(WORDS[warp, :4], a_type), a_layout, 16)
        b = assemble_matrix(decode_operands(WORDS[warp, 4:6], b_type), b_layout, 8)
        assert_array_equal(assemble_matrix(actual[warp] - initial, c_layout, 16), a @ b.T)


@pytest.mark.parametrize("n", [8, 16, 32, 48, 64, 96, 128, 160, 192, 256])
def test_wgmma_has_cute_layouts(get_output, cute, n):
    steps = np.split(BYTES[:THREAD_COUNT, :64].view(np.int8), 4, axis=1)
    a = np.hstack([assemble_matrix(fragments, cute["wgmma A"], 64) for fragments in steps])
    actual = get_output(f"wgmma n{n}", n // 2, np.int32) - np.arange(n // 2)
    expected = a @ BYTES[:n, 128:].view(np.int8).T
    assert_array_equal(assemble_matrix(actual, cute[f"wgmma C {n}"], 64), expected)


def test_wgmma_descriptor_equals_cute(get_output, cute):
    assert get_output("wgmma descriptor", 2, np.uint64)[0, 0] == cute["descriptor at 0x32c20"]


def test_ldmatrix_has_cute_layouts(get_output, cute):
    shared_rows = BYTES[:THREAD_COUNT, 16:32] * (THREADS % 5 != 0)[:, None]
    actual = get_output("cp.async and ldmatrix", 4, np.uint8)
    for warp in np.split(THREADS, 4):
        source = np.unpackbits(shared_rows[WORDS[warp, 0] % THREAD_COUNT], 1, bitorder="little")
        destination = np.unpackbits(actual[warp], 1, bitorder="little")
        assert_array_equal(
            assemble_matrix(destination, cute["ldmatrix destination"], 1),
            assemble_matrix(source, cute["ldmatrix source"], 1),
        )


@pytest.mark.parametrize(
    ("name", "cta_count", "expected"),
    [
        ("swizzle", 1, BYTES[3:19, 48:176]),
        ("zero fill", 1, np.pad(BYTES[16:27, 128:208], ((0, 5), (0, 48)))),
        ("multicast", 2, np.vstack([BYTES[:16, 128:], BYTES[40:56, 128:]])),
    ],
)
def test_tma_has_cute_swizzle(get_output, cute, name, cta_count, expected):
    output = get_output(f"tma {name}", 4 * cta_count, cta_count=cta_count)
    for words in np.split(output, cta_count):
        shared_memory = words.T.flatten().view(np.uint8)
        assert_array_equal(shared_memory[cute["swizzle"][: expected.size]], expected.flatten())


def test_bulk_copy(get_output):
    assert_array_equal(get_output("bulk copy", 4).T.flatten(), WORDS.flatten()[12 : 12 + 512])


def test_shuffle_and_vote(get_output):
    shuffled, swapped, voted = get_output("shuffle and vote", 3).T
    assert_array_equal(shuffled, WORDS[THREADS - LANES + OPERANDS[:, 1] % 32, 0])
    assert_array_equal(swapped, WORDS[THREADS ^ 5, 0])
    assert_array_equal(voted, THREADS // 32 == 1)


def test_global_flags(get_output):
    output = get_output("global flags", 1, cta_count=2)
    assert_array_equal(output[:THREAD_COUNT, 0], WORDS[THREAD_COUNT + THREADS // 4 * 4 + 1, 0])


def test_byte_operations(get_output):
    bit_counts, permuted, sums = get_output("byte operations", 3).T.copy()
    assert_array_equal(bit_counts, np.bitwise_count(OPERANDS[:, 0]))
    selectors = OPERANDS[:, 2:3] >> np.arange(0, 16, 4) & 7
    assert_array_equal(permuted.view(np.uint8), BYTES[THREADS[:, None], selectors].flatten())
    assert_array_equal(sums, 1000 + BYTES[:THREAD_COUNT, :4].view(np.int8).sum(1))


def test_conversions(get_output):
    output = get_output("conversions", 7)
    x = OPERANDS[:, 0] & 0x807FFFFF | (101 + THREADS % 44) << 23
    tie = x & np.where(LANES < 16, ~0xFFF, ~0x7FFF)
    pairs = np.stack([x, tie], 1).astype(np.uint32).view(np.float32)
    a, b = np.split((OPERANDS[:, 1:3] & 0xFBFFFBFF).view(np.float16), 2, axis=1)
    assert_array_equal(output[:, :2].view(np.float32), a)
    assert_array_equal(
        output[:, 2:3].view(np.float16), pairs.clip(-65504, 65504).astype(np.float16)
    )
    bfloats = torch.from_numpy(pairs).bfloat16().view(torch.int16).numpy()
    assert_array_equal(output[:, 3:4].view(np.int16), bfloats)
    with np.errstate(over="ignore"):
        assert_array_equal(output[:, 4:5].view(np.float16), a * b)
    unrounded = np.stack([THREADS / 2 - 20, pairs[:, 0] * 2.0**20], 1)
    assert_array_equal(output[:, 5:].view(np.int32), unrounded.round().clip(-(2**31), 2**31 - 1))


def test_approximations(get_output):
    output = get_output("approximations", 6, np.int32)
    x = LANES * 0.375 - 5
    sine, cosine = np.sin(np.pi * x), np.cos(np.pi * x)
    exact = np.stack([100 * np.exp2(x / 2), 101 / (x + 0.0625), 100 * sine, 100 * cosine], 1)
    # The margin from a tie keeps a GPU's approximations from changing the rounded results.
    assert np.abs(output[:, :4] - exact).max() < 0.499
    assert not output[:, 4:].any(), "subnormal results are not flushed to zero"
