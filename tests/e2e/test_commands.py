"""quantize, eval, bench and inspect, as a user runs them."""

import filecmp
import resource
import signal
import subprocess
import time

import pytest

from support.paths import ROOT


def test_smollm2_keeps_its_quality_on_any_ranks(report, smollm2, data_dir):
    def evaluate(schemes, *flags):
        models = [f"{smollm2}:{scheme}" for scheme in schemes]
        text = ["--dataset", data_dir / "text/wiki.test.raw", "--protocol=llama.cpp"]
        return report("eval", *models, "--reference", smollm2, *text, *flags)["models"]

    rotated, eight = evaluate(["w16a16kv16", "w8a8kv8"], "--chunks=6")
    assert rotated["perplexity"] == pytest.approx(17.80, abs=0.05)
    assert rotated["kl_mean"] <= 0.0001 and eight["kl_mean"] <= 0.007
    (split,) = evaluate(["w8a8kv8"], "--chunks=2", "--tensor-parallel-size=3")
    assert split["kl_mean"] <= 0.008


def test_gptq_on_its_own_text_beats_rounding_and_survives_a_kill(
    report, run_quarot, quarot_binary, tiny_model, text_file, tmp_path
):
    whole, resumed, rounded = (tmp_path / name for name in ("whole", "resumed", "rounded"))
    gptq = ["quantize", tiny_model, "--calibration-tokens=16384"]
    run_quarot(*gptq, "-o", whole)
    # It runs a moment at a time, so that it cannot finish while this test waits for a core.
    with subprocess.Popen([quarot_binary, *gptq, "-o", resumed]) as process:
        while not list(tmp_path.glob("resumed.*/checkpoint/layer-000.safetensors")):
            assert process.poll() is None
            process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
        process.kill()
    assert not resumed.exists()
    assert "Resuming after layer" in run_quarot(*gptq, "-o", resumed).stderr
    names = [path.name for path in whole.iterdir()]
    assert filecmp.cmpfiles(whole, resumed, names, shallow=False)[0] == names
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]

    run_quarot("quantize", tiny_model, "--method=RTN", "-o", rounded)
    flags = ["--reference", tiny_model, "--dataset", text_file, "--chunks=1"]
    with_gptq, without = report("eval", whole, rounded, *flags)["models"]
    assert with_gptq["kl_mean"] < without["kl_mean"]


def test_two_spellings_of_a_scheme_agree(report, tiny_model):
    sizes = ["--prompt=1", "--generate=0"]
    assert (
        report("bench", f"{tiny_model}:w8a8k8v8", "--scheme=W8A8KV8", *sizes)["scheme"] == "w8a8kv8"
    )


def test_a_full_disk_leaves_no_checkpoint(quarot_binary, tiny_model, tmp_path):
    process = subprocess.run(
        [quarot_binary, "quantize", f"{tiny_model}:w8a8kv8", "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1 and "File too large" in process.stderr
    assert not (tmp_path / "out").exists()


def test_a_dataset_reads_the_same_with_crlf_and_a_bom(report, tiny_model, text_file, tmp_path):
    saved = tmp_path / "windows.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + text_file.read_bytes().replace(b"\n", b"\r\n"))
    clean, other = (
        report("eval", tiny_model, "--dataset", text, "--chunks=1") for text in (text_file, saved)
    )
    assert clean == other


@pytest.mark.parametrize(("version", "perplexity"), [(1, 11848.7), (2, 11093.2)])
def test_a_checkpoint_of_each_format_still_opens(report, text_file, version, perplexity):
    """The figure is from the release that wrote it: see tests/data/README.md."""
    found = report(
        "eval", ROOT / f"tests/data/format-{version}", "--dataset", text_file, "--chunks=2"
    )
    assert found["models"][0]["perplexity"] == pytest.approx(perplexity, rel=0.002)


def test_bench_gives_each_combination(report, tiny_model):
    sizes = ["--prompt", "0,40", "--generate", 3, "--batch", "1,5", "--depth", 70]
    results = report("bench", *sizes, tiny_model, "--tensor-parallel-size", 4)["results"]
    assert [(r["prompt"], r["batch"]) for r in results] == [(0, 1), (0, 5), (40, 1), (40, 5)]
    assert all(
        r["decode_tokens_per_s"] > 0 and bool(r["prefill_tokens_per_s"]) == bool(r["prompt"])
        for r in results
    )


def test_inspect_shows_that_rotation_removes_outliers(report, smollm2):
    source, stored = report("inspect", smollm2), report("inspect", f"{smollm2}:w16a16kv16")
    assert (source["slices"], len(source["linears"]), stored["checksums"]) == (3, 120, "verified")
    before, after = (
        max(row[f"incoherence_{when}"] for row in source["linears"]) for when in ("before", "after")
    )
    assert after < before / 2
    assert [row["incoherence_after"] for row in stored["linears"]] == pytest.approx(
        [row["incoherence_after"] for row in source["linears"]], rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("bench MODEL --scheme w7a8kv4", 2, "unknown scheme 'w7a8kv4'"),
        ("bench MODEL:w7a8kv4", 1, "unknown scheme 'w7a8kv4'"),
        ("bench MODEL:float --scheme w8a8kv8", 1, "disagree"),
        ("bench MODEL --threads 0", 2, "--threads"),
        ("bench MODEL --wire int2", 2, "--wire"),
        ("bench MODEL --tensor-parallel-size 7", 1, "has 6 slices"),
        ("bench MODEL --prompt 2048", 1, "the context is 2048"),
        ("bench MODEL -o out.txt", 2, "out.txt"),
        ("eval MODEL --dataset missing.txt", 2, "missing.txt"),
        ("eval MODEL --dataset MODEL/config.json", 1, "one window needs 2048"),
        ("eval MODEL", 2, "--dataset or --tasks is required"),
        ("eval MODEL --tasks MODEL/config.json", 1, "line 1: each line must be a JSON object"),
        ("eval MODEL --tasks MODEL/config.json --min-recovery 99", 2, "requires --reference"),
        ("eval MODEL --reference MODEL --min-recovery nan", 2, "not a percentage"),
        ("quantize MODEL -o MODEL", 1, "already exists"),
        ("quantize MODEL -o OUT --slices 4", 1, "do not divide the model's 6 KV heads"),
        ("quantize MODEL -o OUT --dataset MODEL/generation_config.json", 1, "calibration needs"),
        ("quantize MODEL:w8a8kv8 -o OUT --dataset MODEL/config.json", 1, "--dataset is for GPTQ"),
        ("quantize MODEL/missing -o OUT", 1, "missing"),
    ],
)
def test_a_mistake_gets_one_line(run_quarot, tiny_model, tmp_path, arguments, status, cause):
    words = arguments.replace("OUT", str(tmp_path / "out")).replace("MODEL", str(tiny_model))
    errors = [
        line
        for line in run_quarot(*words.split(), status=status).stderr.splitlines()
        if line.startswith("error: ")
    ]
    assert len(errors) == 1 and cause in errors[0]
    assert list(tmp_path.iterdir()) == []
