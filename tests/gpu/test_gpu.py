"""The whole program on the CUDA emulator: serving, kernel selection and `doctor`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.programs import run_program
from support.tiny_models import read_json, write_json

SMALLEST_BENCH = ["--synthetic-weights", "--scheme=w4a8kv4", "--prompt=3", "--generate=1"]


@pytest.fixture
def quarot(emulated_programs, monkeypatch):
    monkeypatch.setenv("QUAROT_EMULATED_GPUS", "1,90,8")
    monkeypatch.syspath_prepend(Path(__file__).parent)  # the bundle's scripts
    return emulated_programs / "emulated_quarot"


@pytest.fixture
def short_model(tiny_models, tmp_path):
    directory = shutil.copytree(tiny_models("awkward"), tmp_path / "model")
    config = read_json(directory / "config.json")
    write_json(directory / "config.json", config | {"max_position_embeddings": 128})
    return directory


def test_rank_processes_on_one_gpu_match_the_cpu(quarot, short_model, text_file):
    from check import check_model

    check_model(quarot, short_model, text_file, "w6a8kv8", 2, chunks=1)


@pytest.mark.parametrize(("scheme", "window_count"), [("w8a8kv8", 16), ("w4a4kv4", 6)])
def test_real_weights_match_the_cpu_and_are_served(
    quarot, smollm2, text_file, tmp_path, monkeypatch, scheme, window_count
):
    """On 255 tokens, any change of rounding moves the KL by about 10%. So this takes many more."""
    from bundle import write_small_model
    from check import check_serving, measure_kl

    model, checkpoint = tmp_path / "model", tmp_path / "checkpoint"
    write_small_model(smollm2, model, token_count=2048)
    config = read_json(model / "config.json")
    write_json(model / "config.json", config | {"max_position_embeddings": 256})
    flags = ["--device=cpu", "--method=rtn", "--max-kl=100"]
    run_program(quarot, "quantize", f"{model}:{scheme}", "-o", checkpoint, *flags)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    evaluation = (quarot, checkpoint, model, text_file, f"--chunks={window_count}")
    cpu_kl = measure_kl(*evaluation, "--device=cpu")
    # The emulator would take minutes over the float reference, so it gets the CPU's.
    (references,) = tmp_path.glob("quarot/references/*-cpu")
    references.rename(references.with_name(references.name.removesuffix("cpu") + "cuda"))
    assert measure_kl(*evaluation, "--device=cuda") == pytest.approx(cpu_kl, rel=0.1)
    check_serving(quarot, checkpoint, max_tokens=4)


def test_the_benchmarks_run(quarot, short_model):
    import bench

    assert bench.measure_engine(quarot, short_model, (0, 2, 1, 0)) > 0
    assert next(bench.measure_serving(quarot, short_model, [(2, 2, 4, 5)])) > 0


@pytest.fixture
def run_tuned(quarot, short_model, tmp_path):
    """Runs a model with kernel selection. Returns the log and the cache's file."""

    def run(faults="", status=0):
        env = {"QUAROT_TUNE_MAX_TOKENS": "32", "XDG_CACHE_HOME": tmp_path}
        env |= {"QUAROT_EMULATED_FAULTS": faults} if faults else {}
        log = run_program(quarot, "bench", short_model, *SMALLEST_BENCH, env=env, status=status)
        (cache_file,) = tmp_path.glob("quarot/kernels/*.json")
        return log.stderr, cache_file

    return run


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "output words differ"),
        ("fault", "running kernels"),
        ("crash", "died of signal"),
        ("hang", "no progress"),
    ],
)
def test_selection_leaves_out_a_bad_kernel(run_tuned, fault, reason):
    """Without selection, the start-up check would run the 8-token tiling and fail."""
    log, cache_file = run_tuned(f"{fault}:8")
    selection = read_json(cache_file)
    assert set(selection["rejected"]) == {"wgmma_w4_128x8", "wgmma_w8_128x8"}
    assert re.search(rf"Leaving out the GEMM kernel wgmma_w4_128x8: .*{reason}", log)
    chosen = {name for shape in selection["shapes"] for _, name, _ in shape["choices"]}
    assert chosen and not chosen & set(selection["rejected"])


def test_selection_is_cached_and_a_damaged_cache_is_replaced(run_tuned):
    log, cache_file = run_tuned()
    assert "Checking and timing the GEMM kernels for 5 shapes" in log
    assert "Checking and timing" not in run_tuned()[0]
    for text in "{", json.dumps({"rejected": {}, "shapes": [{"shape": 1}]}):
        cache_file.write_text(text)
        assert re.search(r"Ignoring .*malformed(?s:.*)Checking and timing", run_tuned()[0])
        assert len(read_json(cache_file)["shapes"]) == 5


@pytest.fixture
def run_doctor(quarot, short_model, tmp_path):
    def run(status=0, **variables):
        flags = ["--tokens=1,3", "--depth=40", "--seconds=0", "-o", tmp_path / "doctor.json"]
        env = {"QUAROT_TUNE_MAX_TOKENS": "8"} | variables
        run_program(quarot, "doctor", short_model, *flags, env=env, status=status)
        return read_json(tmp_path / "doctor.json")

    return run


def test_doctor_checks_and_times_the_kernels_and_the_all_reduce(run_doctor):
    report = run_doctor(QUAROT_EMULATED_GPUS="2,90,8")
    assert [gpu["architecture"] for gpu in report["gpus"]] == ["sm_90", "sm_90"]
    assert all(check["passed"] for check in report["checks"])
    assert "all-reduce on 2 GPUs" in [check["check"] for check in report["checks"]]
    assert [row["tokens"] for row in report["all_reduce"]] == [1, 3]
    operations = {row["operation"] for row in report["speeds"] if row["microseconds"] > 0}
    assert {"qkv", "down", "add and norm", "decode attention, context 40"} <= operations


def test_doctor_fails_for_a_wrong_kernel_and_still_reports(run_doctor):
    report = run_doctor(status=1, QUAROT_EMULATED_FAULTS="wrong:8")
    assert "wgmma_w4_128x8" in [check["check"] for check in report["checks"] if not check["passed"]]
    assert report["speeds"]


def test_doctor_checks_the_cpu_without_a_gpu(run_doctor):
    report = run_doctor(QUAROT_EMULATED_GPUS="0,90,8")
    assert "speeds" not in report
    assert report["checks"] and all(check["passed"] for check in report["checks"])
