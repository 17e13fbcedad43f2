"""Runs clang-tidy on every source file of a build, in parallel.

A file that passed is skipped until it, a header that it includes, its flags, the checks or the
tool change. The record is kept under XDG_CACHE_HOME, and holds for any clone of the repository.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quarot" / "clang-tidy"
# The build's flags are GCC's, and the compiler's warnings are the build's job.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w"]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def find_gcc_directory(compiler: str) -> Path:
    """The installation of `compiler`, whose standard library Clang must use, not the system's."""
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True)
    return Path(libgcc.strip()).parent.resolve()


def convert_to_clang_command(gcc_command: str) -> str:
    """Also drops GCC's precompiled header, which Clang cannot read."""
    compiler, *flags = shlex.split(re.sub(r"-include \S+cmake_pch.hxx", "", gcc_command))
    return shlex.join(["clang++-22", f"--gcc-install-dir={find_gcc_directory(compiler)}", *flags])


def dependencies(build: Path) -> dict[Path, list[Path]]:
    """For each source file, all that the compiler read for it in the last build."""
    listing = subprocess.check_output(["ninja", "-t", "deps"], cwd=build, text=True)
    files: dict[Path, list[Path]] = {}
    for block in listing.split("\n\n"):
        if read := [build / line.strip() for line in block.splitlines()[1:]]:
            files.setdefault(read[0].resolve(), []).extend(read)
    return files


def check(build: Path, source: Path, command: str, read: list[Path], version: str) -> bool:
    flags = command.replace(str(build), "BUILD").replace(str(ROOT), "ROOT")
    settings = [path / ".clang-tidy" for path in source.parents if (path / ".clang-tidy").exists()]
    key = " ".join([version, *TIDY, flags, *map(digest, settings + read)])
    record = CACHE / hashlib.sha256(key.encode()).hexdigest()
    if record.exists():
        return True
    result = subprocess.run([*TIDY, "-p", build / "tidy", source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="an up-to-date Ninja build folder")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="check only these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    # One command for each file. CUDA files are checked as the emulator compiles them, without nvcc.
    entries = {
        source: entry
        for entry in reversed(json.loads((build / "compile_commands.json").read_text()))
        if not (source := Path(entry["file"])).is_relative_to(build)
        and any(source.is_relative_to(path.resolve()) for path in arguments.paths)
        and "nvcc" not in entry["command"].split()[0]
    }
    for entry in entries.values():
        entry["command"] = convert_to_clang_command(entry["command"])
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(entries.values())))
    commands = {source: entry["command"] for source, entry in entries.items()}
    read = dependencies(build)
    version = subprocess.check_output([TIDY[0], "--version"], text=True).splitlines()[0]
    CACHE.mkdir(parents=True, exist_ok=True)
    # The slowest go first, so that all cores finish together.
    sources = sorted(commands, key=lambda source: -len(read[source]))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda s: check(build, s, commands[s], read[s], version), sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
