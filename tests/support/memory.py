"""What a server really takes, to set beside what `plan` says."""

import json
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.programs import proc_status, run_program
from support.server import running_server


def plan(binary, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.json")
        run_program(binary, "plan", *arguments, "-o", file, **options)
        return json.loads(file.read_text())


def peak_when_full(server, context, concurrency):
    """Its peak resident bytes, once that many unrelated sequences have run to the context's end."""

    def fill(number):
        prompt = [number + 3] * (context - 8)
        server.ask(
            "/v1/completions", model=server.model, prompt=prompt, max_tokens=8, ignore_eos=True
        )

    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(fill, range(concurrency)))
    return 1024 * proc_status(server.process.pid, "VmHWM")


def planned_and_real(binary, model, context, concurrency):
    """The memory that `plan` gives for MODEL:SCHEME, and that its command takes."""
    sizes = ["--context", context, "--concurrency", concurrency]
    planned = plan(binary, model, "--ram", "16GiB", *sizes)
    _, _, *arguments = shlex.split(planned["command"])
    arguments += ["--threads", 1]
    with running_server(binary, *arguments):
        pass  # the first start also quantizes
    with running_server(binary, *arguments) as server:
        return planned["options"][0]["memory_bytes"], peak_when_full(server, context, concurrency)
