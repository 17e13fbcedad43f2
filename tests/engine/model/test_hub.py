"""Downloads from a mock hub, and the cache that is shared with huggingface_hub."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from support.mock_hub import REPO, MockHub

WEIGHTS = "model.safetensors"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def files(tiny_model):
    return contents(tiny_model)


@pytest.fixture
def hub(files):
    hub = MockHub()
    hub.publish(files)
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def locate(driver, hub, cache):
    """Gives the folder, or with `fails` the error."""

    def run(model=REPO, fails=False, **env):
        unset = dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"], "")
        env = unset | {"HF_ENDPOINT": hub.url + "/", "HF_HOME": cache.parent} | env
        process = driver("locate", model, status=int(fails), env=env | {"no_proxy": "*"})
        return process.stderr.splitlines()[-1] if fails else Path(process.stdout)

    return run


def test_only_the_files_needed_are_fetched(hub, locate, tiny_models):
    needed = contents(tiny_models("awkward"))
    hub.publish(needed | dict.fromkeys(["consolidated.safetensors", "a.bin", "README.md"], b"x"))
    assert contents(locate()) == needed


def test_a_complete_snapshot_asks_nothing(hub, locate, files):
    folder = locate()
    hub.publish(files | {WEIGHTS: b"newer"})
    hub.requests.clear()
    assert locate() == folder
    assert hub.requests == []


def test_huggingface_hub_reads_our_cache(hub, locate, cache):
    folder = locate()
    assert Path(snapshot_download(REPO, cache_dir=cache, local_files_only=True)) == folder
    scan = scan_cache_dir(cache)
    assert [(repo.repo_id, set(repo.refs)) for repo in scan.repos] == [(REPO, {"main"})]
    # With the link gone, it must find the blob under the name that it would have given it.
    (folder / WEIGHTS).unlink()
    hf_hub_download(REPO, WEIGHTS, cache_dir=cache, endpoint=hub.url, token=False)
    assert len(hub.transfers) == 1


@pytest.fixture
def partial_snapshot(hub, cache):
    """What huggingface_hub leaves when it is asked for only some files."""
    for name in ["config.json", "tokenizer.json", WEIGHTS]:
        path = hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)
    return Path(path).parent


def test_we_complete_its_snapshot_at_the_same_commit(hub, locate, partial_snapshot, files):
    hub.publish(files | {WEIGHTS: b"newer"})
    assert locate() == partial_snapshot
    assert contents(partial_snapshot) == files
    assert len(hub.transfers) == 1


def test_its_snapshot_works_without_a_network(hub, locate, partial_snapshot):
    hub.close()
    assert locate() == partial_snapshot


def test_offline_mode_asks_nothing(hub, locate, partial_snapshot):
    hub.requests.clear()
    assert locate(HF_HUB_OFFLINE="True") == partial_snapshot
    (partial_snapshot / WEIGHTS).unlink()
    assert "HF_HUB_OFFLINE" in locate(fails=True, HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_cache_variables(locate, tmp_path):
    assert locate(HF_HUB_CACHE=tmp_path / "a").is_relative_to(tmp_path / "a/models--org--tiny")
    assert locate(HF_HOME="", XDG_CACHE_HOME=tmp_path).is_relative_to(tmp_path / "huggingface/hub")


def test_revisions_share_blobs(hub, locate, files):
    first = hub.refs["main"]
    second = hub.publish(files | {"chat_template.jinja": b"new"}, ref="refs/pr/1")
    assert locate(f"{REPO}@refs/pr/1").name == second
    assert locate(f"{REPO}@{first}").name == first
    assert locate(f"{REPO}@refs/pr/1", HF_HUB_OFFLINE=1).name == second
    assert len(hub.transfers) == 1


def test_a_dropped_connection_resumes(hub, locate, files):
    hub.tamper = lambda data: data[:300_000]
    assert contents(locate()) == files
    assert [first for _, first, _ in hub.transfers] == list(range(0, len(files[WEIGHTS]), 300_000))


def test_a_later_run_resumes(hub, locate, files):
    hub.tamper = lambda data: data[:1000] if len(hub.transfers) == 1 else None
    assert "HTTP 503" in locate(fails=True)
    hub.tamper = lambda data: data
    hub.transfers.clear()
    assert contents(locate()) == files
    assert hub.transfers == [(WEIGHTS, 1000, None)]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_part_that_is_no_use_is_fetched_again(hub, locate, files, honours_ranges):
    blob = (locate() / WEIGHTS).resolve()
    blob.rename(f"{blob}.incomplete").write_bytes(b"x" * 1000)
    hub.honours_ranges = honours_ranges
    hub.transfers.clear()
    assert contents(locate()) == files
    assert [first for _, first, _ in hub.transfers] == [1000, 0]


@pytest.mark.parametrize(
    ("tamper", "cause"), [(lambda data: data[::-1], "checksum"), (lambda data: data * 2, "longer")]
)
def test_wrong_bytes_are_not_kept(hub, locate, cache, tamper, cause):
    hub.tamper = tamper
    error = locate(fails=True)
    assert WEIGHTS in error and cause in error
    assert not [*cache.glob(f"*/snapshots/*/{WEIGHTS}"), *cache.glob("*/blobs/*.incomplete")]


def test_processes_at_once_download_once(hub, locate, files):
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(lambda _: locate(), range(4)))
    assert contents(folder) == files
    assert len(hub.transfers) == 1


def test_deleted_blobs_are_fetched_again(locate, files, cache):
    locate()
    shutil.rmtree(cache / "models--org--tiny" / "blobs")
    assert contents(locate()) == files


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_opens_a_gate_and_goes_nowhere_else(hub, locate, cache, files, place):
    hub.token = "hf_test"
    assert f"gated: accept its terms at {hub.url}/{REPO}" in locate(fails=True)
    (cache.parent / "token").write_bytes(b"hf_test\r\n" if place == "file" else b"hf_stale")
    assert contents(locate(HF_TOKEN="hf_test" if place == "variable" else "")) == files
    assert hub.transfers == [(WEIGHTS, 0, None)]


def test_a_token_cannot_add_a_header(hub, locate):
    error = locate(fails=True, HF_TOKEN="hf_test\r\nX-Extra: 1")
    assert "HF_TOKEN" in error and "hf_test" not in error
    assert hub.requests == []


def test_errors_name_the_cause(hub, locate, tiny_model):
    assert "org/other@main was not found" in locate("org/other", fails=True)
    assert "no such revision" in locate(f"{REPO}@v9", fails=True)
    assert "give the folder" in locate(tiny_model / WEIGHTS, fails=True)
    for name in ["tiny", "./absent", "../org/tiny", "a/b/c", f"{REPO}@../x", f"{REPO}@", "a/b?c"]:
        assert "neither a folder nor a hub name" in locate(name, fails=True)
    hub.close()
    assert "check the network" in locate(fails=True)


def test_a_model_is_refused_before_its_weights_are_fetched(hub, locate, files):
    config = json.loads(files["config.json"]) | {"hidden_act": "gelu"}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    assert "hidden_act" in locate(fails=True)
    hub.publish({"config.json": files["config.json"], "pytorch_model.bin": b"x"})
    assert ".bin" in locate(fails=True)
    hub.publish(files | {"model.safetensors.index.json": b'{"weight_map": {"a": "../b.bin"}}'})
    assert "outside" in locate(fails=True)
    hub.publish(files)
    hub.edit_entry = lambda entry: entry | ({"size": 2**60} if "lfs" in entry else {})
    assert "make room" in locate(fails=True)
    hub.edit_entry = lambda entry: entry | ({"lfs": {"oid": "../x"}} if "lfs" in entry else {})
    assert "no checksum" in locate(fails=True)
    assert hub.transfers == []
