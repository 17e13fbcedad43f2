import functools

import pytest

from support.programs import run_program


@pytest.fixture(scope="session")
def driver(build_dir):
    return functools.partial(run_program, build_dir / "tests" / "model_driver")
