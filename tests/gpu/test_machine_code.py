"""Checks the disassembly of the GEMM and attention kernels in the quarot binary."""

import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

CUDA_TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
ARCHITECTURES = ["sm_80", "sm_90a", "sm_100", "sm_120"]
INSTRUCTION_BYTES = 16

# The local-memory instructions that a main loop may have. Prefill is at the register limit.
SPILL_BUDGETS = {("sm_120", "PrefillKernel<HeadPage<6, 6, 128> >"): 1}

# The instructions that a consumer warp may execute in one K step of 4-bit weights: for the loop,
# and for each of its tiles of 16 rows. A tile needs 2 loads, 24 to unpack and 4 wgmmas.
LOOP_INSTRUCTION_BUDGET = 55
TILE_INSTRUCTION_BUDGET = 40


def run_cuobjdump(*arguments, cwd=None):
    command = [CUDA_TOOLS / "cuobjdump", *arguments]
    return subprocess.check_output(command, text=True, cwd=cwd, env={"PATH": CUDA_TOOLS})


@dataclass(frozen=True)
class Kernel:
    architecture: str
    name: str  # demangled, without namespaces or parameters
    symbol: str
    stack_bytes: int
    cubin: Path

    def get_tiling(self):
        """A GEMM's (tokens, tiles of each warp, cluster size)."""
        return tuple(map(int, re.search(r"Tiling<(.*?)>", self.name)[1].split(",")))


@pytest.fixture(scope="module")
def find_kernels(emulated_programs, quarot_binary, tmp_path_factory):
    """Returns a function that lists an architecture's kernels whose names match a pattern."""
    directory = tmp_path_factory.mktemp("cubins")
    run_cuobjdump("-xelf", "all", quarot_binary, cwd=directory)
    kernels = []
    for cubin in sorted(directory.iterdir()):
        usage = re.findall(r"Function (\S+):\n.*STACK:(\d+)", run_cuobjdump("-res-usage", cubin))
        symbols = "\n".join(symbol for symbol, _ in usage)
        names = subprocess.check_output(["c++filt", "--no-params"], input=symbols, text=True)
        names = re.sub(r"(\w+|\(anonymous namespace\))::", "", names).splitlines()
        for name, (symbol, stack_bytes) in zip(names, usage, strict=True):
            kernels.append(Kernel(cubin.suffixes[-2][1:], name, symbol, int(stack_bytes), cubin))

    def find_kernels(architecture, pattern):
        compiled = [kernel for kernel in kernels if kernel.architecture == architecture]
        if kernels and not compiled:
            pytest.skip(f"built without {architecture}")
        matches = [kernel for kernel in compiled if re.match(pattern, kernel.name)]
        assert matches, f"no {architecture} kernel matches {pattern}"
        return matches

    return find_kernels


def disassemble_kernels(kernels):
    """{kernel: {address: instruction}}."""
    result = {}
    for cubin in {kernel.cubin for kernel in kernels}:
        by_symbol = {kernel.symbol: kernel for kernel in kernels if kernel.cubin == cubin}
        # cuobjdump parses the whole cubin again for each selected function.
        selection = ["-fun", ",".join(by_symbol)] if len(by_symbol) <= 8 else []
        for function in run_cuobjdump("-sass", *selection, cubin).split("Function : ")[1:]:
            if kernel := by_symbol.get(function.partition("\n")[0]):
                lines = re.findall(r"/\*(\w+)\*/ +([^;]*);", function)
                result[kernel] = {int(address, 16): text for address, text in lines}
    assert result.keys() == set(kernels)
    return result


def filter_instructions(instructions, pattern):
    return [instruction for instruction in instructions if re.search(pattern, instruction)]


def find_loops(code):
    """The address ranges of the loops that have tensor instructions."""
    branches = {end: re.search(r"\b(?:BRA|CALL)\b.*0x(\w+)", text) for end, text in code.items()}
    targets = {end: int(match[1], 16) for end, match in branches.items() if match}

    # A slow path also ends with a backward branch, but to a target that does not dominate it.
    def dominates(dominator, dominated):
        visited, pending = {dominator}, [0]
        while pending:
            if (address := pending.pop()) in code and address not in visited:
                visited.add(address)
                pending.append(targets.get(address))
                if not code[address].startswith(("BRA 0x", "EXIT", "RET")):
                    pending.append(address + INSTRUCTION_BYTES)
        return dominated not in visited

    tensor_addresses = [address for address, text in code.items() if re.search("[IHG]MMA", text)]
    return [
        range(start, end + 1, INSTRUCTION_BYTES)
        for end, start in targets.items()
        if any(start <= address < end for address in tensor_addresses) and dominates(start, end)
    ]


def find_main_loops(code):
    """The instructions of each innermost loop that has tensor instructions."""
    loops = find_loops(code)
    main_loops = [
        [code[address] for address in loop]
        for loop in loops
        if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops)
    ]
    assert main_loops
    return main_loops


@pytest.fixture(scope="module")
def wgmma_kernels(find_kernels):
    return disassemble_kernels(find_kernels("sm_90a", "WgmmaGemmKernel"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_main_loops_use_tensor_cores(find_kernels, architecture):
    attention = [r"IMMA\.16832\.S8\.U8", r"HMMA\.16816\.F32 "]
    expected = {
        r"MmaGemmKernel<WeightFormat<4, false>.*false>": [r"IMMA\.16832\.S8\.S8", "LDSM"],
        r"PrefillKernel<HeadPage<4, 4, 128>": attention,
        r"DecodeKernel<HeadPage<4, 4, 128>": attention,
    }
    if architecture == "sm_80":
        expected[r"MmaGemmKernel<WeightFormat<4, false>.*true>"] = [r"IMMA\.16864\.S4\.S4"]
    patterns = {find_kernels(architecture, name)[0]: value for name, value in expected.items()}
    for kernel, code in disassemble_kernels(list(patterns)).items():
        instructions = sum(find_main_loops(code), [])
        for pattern in patterns[kernel]:
            assert filter_instructions(instructions, pattern), f"{kernel.name} has no {pattern}"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_main_loops_do_not_spill(find_kernels, architecture):
    kernels = find_kernels(architecture, "(MmaGemm|WgmmaGemm|Prefill|Decode)Kernel")
    with_stack = disassemble_kernels([kernel for kernel in kernels if kernel.stack_bytes > 0])
    for kernel, code in with_stack.items():
        spills = filter_instructions(sum(find_main_loops(code), []), r"\b(LDL|STL)\b")
        assert len(spills) <= SPILL_BUDGETS.get((architecture, kernel.name), 0), kernel.name


def test_wgmma_gemm_loads_with_tma(wgmma_kernels):
    assert any(kernel.get_tiling()[2] > 1 for kernel in wgmma_kernels)
    for kernel, code in wgmma_kernels.items():
        copies = filter_instructions(code.values(), "UBLKCP|UTMALDG|LDGSTS")
        opcodes = {re.search(r"[A-Z]{6}\S*", copy)[0] for copy in copies}
        input_copy = "UTMALDG.2D.MULTICAST" if kernel.get_tiling()[2] > 1 else "UTMALDG.2D"
        assert opcodes == {"UBLKCP.S.G", input_copy}, kernel.name


def test_wgmmas_are_not_serialized(wgmma_kernels):
    """Where ptxas serializes wgmmas, it follows each with a wait for all groups."""
    for kernel, code in wgmma_kernels.items():
        token_count, tile_count, _ = kernel.get_tiling()
        group = [f"IGMMA.64x{token_count}x32.S8.S8"] * 2 * tile_count + ["DEPBAR.LE gsb0, 0x1"]
        for loop in find_main_loops(code):
            actual = re.findall(r"IGMMA\S*|DEPBAR.LE gsb0, \w+", " ".join(loop))
            assert actual == group * max(2, len(actual) // len(group)), kernel.name


def test_4_bit_main_loop_is_within_its_instruction_budget(find_kernels, wgmma_kernels):
    for kernel in find_kernels("sm_90a", "WgmmaGemmKernel<WeightFormat<4, false>"):
        tile_count = kernel.get_tiling()[1]
        for loop in find_main_loops(wgmma_kernels[kernel]):
            step_count = len(filter_instructions(loop, "IGMMA")) / (4 * tile_count)
            budget = LOOP_INSTRUCTION_BUDGET + TILE_INSTRUCTION_BUDGET * tile_count
            assert len(loop) / step_count <= budget, kernel.name
