"""The checks of the compiler and CMake versions, with stub programs on the PATH."""

import re
import shutil

import pytest

from support.paths import ROOT
from support.programs import run_program

GCC_12 = "g++ (Debian 12.2.0-14+deb12u1) 12.2.0"
GCC_16 = "x86_64-conda-linux-gnu-g++ (conda-forge gcc 16.2.0-7) 16.2.0"
# Creates the programs that the real one would, in the directory after --prefix.
MICROMAMBA = f"""
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cd "$2/bin"
printf '#!/bin/sh\\necho "{GCC_16}" "$@"' >"$(uname -m)-conda-linux-gnu-g++"
printf '#!/bin/sh\\necho cmake version 4.4.4' >cmake
chmod +x *
"""


class Checkout:
    """A copy of run.sh, with a PATH that has no compiler, CMake or package manager."""

    def __init__(self, directory):
        self.root, self.bin_directory = directory / "check out", directory / "bin"
        (self.root / "build").mkdir(parents=True)
        self.bin_directory.mkdir()
        shutil.copy(ROOT / "run.sh", self.root)
        utilities = "awk bash chmod dirname flock grep ln mkdir nproc readlink realpath rm sed sort"
        for name in [*utilities.split(), "uname"]:
            (self.bin_directory / name).symlink_to(shutil.which(name))
        self.write_stub(self.root / "build/quarot", "echo started")

    def write_stub(self, name, script):
        path = self.bin_directory / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def set_versions(self, gcc_banner, cmake_version):
        if gcc_banner:
            self.write_stub("g++", f"echo '{gcc_banner}'")
        if cmake_version:
            self.write_stub("cmake", f"echo cmake version {cmake_version}")

    def run_script(self, command, status=0, cxx=""):
        env = {"PATH": self.bin_directory, "CXX": cxx, "QUAROT_BUILD_DIR": ""}
        return run_program(self.root / "run.sh", command, status=status, env=env)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("gcc_banner", "cmake_version", "expected"),
    [
        (GCC_12, "4.4.0", "g++ 12.2.0 is too old (needs 16)"),
        ("g++ (GCC) 9.5.0", "4.4.0", "g++ 9.5.0 is too old (needs 16)"),
        (GCC_16, "4.3.9", "cmake 4.3.9 is too old (needs 4.4)"),
        (GCC_12, "3.25.1", "g++ 12.2.0 is too old (needs 16); cmake 3.25.1 is too old (needs 4.4)"),
        (None, None, "g++ is missing (needs 16); cmake is missing (needs 4.4)"),
    ],
)
def test_an_old_tool_is_reported_in_one_line(checkout, gcc_banner, cmake_version, expected):
    checkout.set_versions(gcc_banner, cmake_version)
    (line,) = checkout.run_script("serve", status=1).stderr.splitlines()
    assert line.startswith(f"run.sh: {expected}; run `") and "run.sh toolchain`" in line


@pytest.mark.parametrize("cmake_version", ["4.4.0", "4.10.1", "5.0.0-rc1"])
def test_current_tools_are_accepted(checkout, cmake_version):
    checkout.set_versions(GCC_16, cmake_version)
    assert checkout.run_script("serve").stdout == "started\n"


def test_cxx_selects_the_compiler(checkout):
    checkout.set_versions(GCC_12, "4.4.0")
    checkout.write_stub("g++-16", f"echo '{GCC_16}'")
    assert checkout.run_script("serve", cxx="g++-16").stdout == "started\n"


def test_the_installed_toolchain_replaces_old_tools(checkout):
    checkout.set_versions(GCC_12, "3.25.1")
    assert "needs micromamba" in checkout.run_script("toolchain", status=1).stderr
    checkout.write_stub("micromamba", MICROMAMBA)
    stale_cache = checkout.root / "build/CMakeCache.txt"
    stale_cache.touch()
    checkout.run_script("toolchain")
    assert not stale_cache.exists()
    assert checkout.run_script("serve").stdout == "started\n"
    assert "--sysroot=/ -c" in run_program(checkout.root / ".toolchain/bin/g++", "-c").stdout


def test_cmake_rejects_an_old_compiler(tmp_path):
    old_compiler = shutil.which("g++-12") or pytest.skip("g++-12 is missing")
    process = run_program("cmake", "-S", ROOT, "-B", tmp_path, status=1, env={"CXX": old_compiler})
    assert re.search(r"GNU\s+C\+\+\s+compiler\s+16\s+or\s+later", process.stderr)
