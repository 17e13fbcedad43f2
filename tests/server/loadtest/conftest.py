import json

import pytest

from support.mock_openai import MockOpenAi


@pytest.fixture
def mock():
    with MockOpenAi() as server:
        yield server


@pytest.fixture
def load(run_quarot, mock, tmp_path):
    """load(flags, *more) runs a load test against the mock, and returns its JSON."""

    def run(flags, *more, url=None, output="result.json", **options):
        file = tmp_path / output
        run_quarot(
            "loadtest", "--base-url", url or mock.url, "-o", file, *flags.split(), *more, **options
        )
        return json.loads(file.read_text())

    return run
