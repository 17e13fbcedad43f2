"""Device selection and memory planning, on emulated hosts."""

import os
import re
import signal

import pytest

from support.cluster import UNSHARE, namespaces_work
from support.programs import run_program
from support.server import running_server
from support.tiny_models import read_json, write_json

RANK_1_PAGE_BYTES = 2 * 2 * 2 * 32 * (32 + 4)  # layers, heads, K and V, tokens, bytes
SMALLEST_BENCH = ["--synthetic-weights", "--prompt=1", "--generate=0", "--repetitions=1"]


@pytest.fixture(scope="module")
def emulated_quarot(build_dir):
    if not (binary := build_dir / "tests/gpu/emulated_quarot").exists():
        pytest.skip("built without CUDA")
    return binary


@pytest.fixture
def run_emulated(emulated_quarot):
    """Returns the log of a command. `gpu_1="mig"` sets QUAROT_EMULATED_GPU_1, and so on."""

    def run(*arguments, status=1, env=None, **host):
        variables = {f"QUAROT_EMULATED_{name.upper()}": value for name, value in host.items()}
        return run_program(
            emulated_quarot, *arguments, status=status, env=variables | (env or {})
        ).stderr

    return run


@pytest.fixture
def small_model(tiny_models):
    return tiny_models("awkward")


def test_without_a_gpu_the_cpu_is_selected_and_the_reason_logged(run_quarot, tiny_model, tmp_path):
    hidden, report = {"CUDA_VISIBLE_DEVICES": ""}, tmp_path / "out.json"
    log = run_quarot("bench", tiny_model, *SMALLEST_BENCH, "-o", report, env=hidden).stderr
    assert read_json(report)["device"] == "cpu"
    assert re.search(r"Device: cpu .*, because .*(hides every GPU|without CUDA)", log)
    error = run_quarot("bench", tiny_model, "--device=cuda", status=1, env=hidden).stderr
    assert re.fullmatch(r"error: --device cuda found no usable GPU: .+\n", error)


@pytest.mark.parametrize(
    ("host", "env", "expected"),
    [
        ({"driver": 0}, {}, "cpu .*, because no NVIDIA driver is installed"),
        ({"gpus": "0"}, {}, "cpu .*, because the NVIDIA driver reports no GPU"),
        ({"driver": 12040}, {"CUDA_VISIBLE_DEVICES": ""}, "cpu .*hides every GPU"),
        (
            {"gpus": "3", "gpu_1": "busy", "gpu_2": "sm_75"},
            {},
            r"cuda:0 \(emulated sm_90, \d+ SMs\)",
        ),
        ({"gpu_0": "mig"}, {}, "cuda:0 .*MIG"),
    ],
)
def test_auto_logs_its_device(run_emulated, small_model, host, env, expected):
    log = run_emulated("bench", small_model, *SMALLEST_BENCH, status=0, env=env, **host)
    assert re.search(f"Device: {expected}", log)


@pytest.mark.parametrize(
    ("host", "rank_count", "expected"),
    [
        ({"driver": 12040}, 1, "driver supports CUDA 12.4, and this build needs CUDA 13"),
        ({"gpu_0": "sm_75"}, 1, "cuda:0 .* sm_75 is older than Ampere"),
        ({"gpu_1": "busy"}, 2, "cuda:1 .* no CUDA context can be created on it: .*busy"),
        ({"gpu_1": "sm_89"}, 2, "cuda:0 .*sm_90.* and cuda:1 .*sm_89.* differ"),
        ({"gpus": "1", "gpu_0": "mig"}, 2, "is a MIG instance, which NCCL does not support"),
        ({"gpus": "1"}, 2, "needs 2 GPUs, and this host has 1"),
    ],
)
def test_auto_fails_on_an_unusable_gpu(run_emulated, small_model, host, rank_count, expected):
    log = run_emulated("bench", small_model, f"--tensor-parallel-size={rank_count}", **host)
    assert re.fullmatch(f"error: .*{expected}.*\n", log)


def test_plan_falls_back_to_the_cpu_with_a_warning(run_emulated, small_model):
    assert "older than Ampere" in run_emulated("plan", small_model, status=0, gpu_0="sm_75")


def test_a_model_that_does_not_fit_is_rejected_before_loading(run_emulated, data_dir):
    serve = ["serve", data_dir / "models/llama-2-70b-chat", "--synthetic-weights", "--port=0"]
    error = run_emulated(*serve, gpus="4,89,23")
    assert "Chose w4a8kv4" in error
    assert re.search(r"w4a8kv4 is 12\.\d GB too large .* try --tensor-parallel-size 2", error)
    error = run_emulated(*serve, "--scheme=w8a8kv8", gpus="1,90,60")
    assert "--scheme w4a8kv4 with --tensor-parallel-size 1" in error


def test_a_tied_lm_head_takes_a_second_copy_only_on_a_gpu(run_quarot, small_model, tmp_path):
    def estimate_bytes(tied, machine_flag):
        config = read_json(small_model / "config.json") | {"tie_word_embeddings": tied}
        write_json(tmp_path / "config.json", config)
        run_quarot("plan", f"{tmp_path}:w8a8kv8", machine_flag, "-o", tmp_path / "plan.json")
        return read_json(tmp_path / "plan.json")["options"][0]["memory_bytes"]

    assert estimate_bytes(True, "--vram=8GiB") == estimate_bytes(False, "--vram=8GiB")
    assert estimate_bytes(True, "--ram=8GiB") < estimate_bytes(False, "--ram=8GiB")


def test_sizes_that_do_not_fit_are_rejected_before_quantizing(run_emulated, small_model, tmp_path):
    cache = {"XDG_CACHE_HOME": tmp_path}
    error = run_emulated("serve", small_model, "--port=0", "--kv-cache-memory=9GiB", env=cache)
    assert re.search(r"is \d\.\d+ GB too large for the 8\.\d+ GB free", error)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def serve_on_two_gpus(emulated_quarot, small_model, monkeypatch):
    """Starts a server whose cache GPU 1 limits. NCCL takes `nccl_mib` of its 2.5 GiB."""

    def serve(nccl_mib, *flags):
        monkeypatch.setenv("QUAROT_EMULATED_GPU_1", "2.5GiB")
        monkeypatch.setenv("QUAROT_EMULATED_NCCL_MIB", str(nccl_mib))
        monkeypatch.setenv("QUAROT_SINGLE_ROUND_TOKENS", "16")
        sizes = ["--tensor-parallel-size=2", "--max-num-seqs=4096", "--max-num-batched-tokens=16"]
        return running_server(emulated_quarot, f"{small_model}:w8a8kv8", *sizes, *flags)

    return serve


def complete(server):
    reply = server.ask("/v1/completions", prompt=[1, 2, 3], max_tokens=6, temperature=0)
    return reply["choices"][0]["text"]


def test_the_cache_takes_what_nccl_leaves_on_the_tightest_rank(serve_on_two_gpus, small_model):
    with serve_on_two_gpus(1800) as server:
        page_count, text = server.replica()["kv_pages"], complete(server)
        assert "NCCL 2.28.9 with NCCL_SOCKET_IFNAME='=lo'" in server.log()
        os.kill(server.replica()["ranks"][1]["pid"], signal.SIGKILL)
        server.wait_until(lambda: server.replica()["rebuilds"] == 1, timeout=300)
        assert (server.replica()["kv_pages"], complete(server)) == (page_count, text)

    with serve_on_two_gpus(1850) as server:
        page_bytes = 50 * 2**20 / (page_count - server.replica()["kv_pages"])
        assert page_bytes == pytest.approx(RANK_1_PAGE_BYTES, rel=0.01)

    # The draft model has all 5 KV heads, and rank 1 has 2 of the served model's. Each model
    # leaves at least 256 MiB for CUDA.
    with serve_on_two_gpus(1300, f"--speculation={small_model}") as server:
        assert 0 < server.replica()["kv_pages"] * 3.5 * page_bytes < (2560 - 1300 - 2 * 256) * 2**20
        assert complete(server) == text


def test_a_fixed_cache_size_is_kept(serve_on_two_gpus):
    with serve_on_two_gpus(1800, "--kv-cache-memory=10MiB") as server:
        assert server.replica()["kv_pages"] == 10 * 2**20 // (RANK_1_PAGE_BYTES * 5 // 2)


def test_a_context_that_does_not_fit_after_loading_reports_the_shortfall(run_emulated, small_model):
    serve = ["serve", small_model, "--synthetic-weights", "--port=0", "--tensor-parallel-size=2"]
    error = run_emulated(*serve, "--max-num-batched-tokens=16", gpu_1="2.5GiB", nccl_mib=2200)
    assert re.search(r"KV cache is [\d.]+ MB too large for the GPU of rank 1: 704 tokens", error)


@pytest.mark.parametrize(
    ("fault", "env", "expected"),
    [
        ("hang_init", {"QUAROT_NCCL_TIMEOUT": 1}, "did not start within 1 s: .*IFNAME='=lo'"),
        ("hang_init", {"QUAROT_NCCL_TIMEOUT": 1, "NCCL_SOCKET_IFNAME": "ib"}, "IFNAME='ib'"),
        ("corrupt", {}, "the all-reduce is wrong"),
        ("", {"QUAROT_NCCL_TIMEOUT": "soon"}, "QUAROT_NCCL_TIMEOUT is 'soon'"),
    ],
)
def test_a_faulty_nccl_fails_the_start(run_emulated, small_model, fault, env, expected):
    bench = ["bench", small_model, *SMALLEST_BENCH, "--tensor-parallel-size=2"]
    assert re.search(f"error: .*{expected}", run_emulated(*bench, nccl_fault=fault, env=env))


def test_nccl_gets_the_interface_of_gloo(emulated_quarot):
    """The loopback interface is renamed, so that the default would be wrong."""
    if not namespaces_work():
        pytest.skip("network namespaces are not available")
    script = 'ip link set lo name fabric0 && ip link set fabric0 up && exec "$0" "$1"'
    test = [emulated_quarot.with_name("emulated_hosts_test"), "--gtest_filter=*InterfaceOfGloo"]
    assert (
        "NCCL_SOCKET_IFNAME='=fabric0'" in run_program(*UNSHARE, "sh", "-c", script, *test).stdout
    )
