"""Where the tests find the sources, the build and the public data."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("QUAROT_BUILD_DIR") or ROOT / "build").resolve()


def data_dir():
    """The public test data. Skips the calling test where there is none."""
    if not os.environ.get("QUAROT_TEST_DATA"):
        pytest.skip("QUAROT_TEST_DATA is not set")
    return Path(os.environ["QUAROT_TEST_DATA"]).resolve()
