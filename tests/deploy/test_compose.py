"""The Compose files as Compose resolves them, and the names that the deployment files share."""

import json
import os
import re

import pytest

from support.deployment import DEPLOY, answer, chat, daemon, free_port, tool
from support.programs import run_program
from support.server import KEY

CPU_FILES = ["compose.yaml"]
CUDA_FILES = [*CPU_FILES, "compose.cuda.yaml"]


def compose_config(files, status=0, **env):
    flags = [flag for name in files for flag in ["-f", DEPLOY / name]]
    return run_program(
        tool("docker-compose"), *flags, "config", "--format", "json", status=status, env=env
    )


def resolve_service(files, **env):
    return json.loads(compose_config(files, QUAROT_API_KEY=KEY, **env).stdout)["services"]["quarot"]


def test_the_service_starts_and_passes_its_health_check(quarot_binary, tiny_model):
    service = resolve_service(CPU_FILES, MODEL=tiny_model, TENSOR_PARALLEL_SIZE=2)
    port = free_port()
    arguments = [word.replace("0.0.0.0", "127.0.0.1") for word in service["command"]]
    command = [quarot_binary, *arguments, "--port", port, "--admin-port", 0, "--threads", 1]
    with daemon(command, env=os.environ | service["environment"]) as server:
        server.wait_for(service["healthcheck"]["test"][-1].replace(":8000/", f":{port}/"))
        assert answer(f"http://127.0.0.1:{port}")
        assert chat(f"http://127.0.0.1:{port}", key="wrong").status_code == 401


@pytest.mark.parametrize("env", [{}, {"MODEL": "org/model", "TENSOR_PARALLEL_SIZE": 2}])
def test_the_cuda_command_differs_only_in_requiring_cuda(env):
    cpu_command = resolve_service(CPU_FILES, **env)["command"]
    assert resolve_service(CUDA_FILES, **env)["command"] == [*cpu_command, "--device=cuda"]


def test_a_key_is_required():
    assert "QUAROT_API_KEY" in compose_config(CPU_FILES, status=1, QUAROT_API_KEY="").stderr


def test_every_image_is_named_for_this_version(run_quarot):
    text = "".join(path.read_text() for path in DEPLOY.rglob("*") if path.is_file())
    versions = set(re.findall(r"(?:\bquarot:|appVersion: )(\d+\.\d+\.\d+)", text))
    assert versions == {run_quarot("--version").stdout.split()[1]}
