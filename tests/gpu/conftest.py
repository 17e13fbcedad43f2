import pytest


@pytest.fixture(scope="session")
def emulated_programs(build_dir):
    """The directory of the programs that are built for the CUDA emulator."""
    if not (build_dir / "tests/support/emulator").exists():
        pytest.skip("built without CUDA")
    return build_dir / "tests/gpu"


@pytest.fixture(autouse=True)
def skip_kernel_selection(monkeypatch):
    """Timing every tiling on the emulator would take minutes."""
    monkeypatch.setenv("QUAROT_TUNE_MAX_TOKENS", "0")
