"""`cmake --install`, the .deb, and the systemd units that both carry."""

import collections
import re
import shlex
from pathlib import Path

import pytest

from support.deployment import answer, daemon, free_port, tool
from support.paths import ROOT
from support.programs import run_program


@pytest.fixture(scope="module")
def deb(build_dir, quarot_binary, tmp_path_factory):
    tool("dpkg-shlibdeps")
    folder = tmp_path_factory.mktemp("deb")
    run_program("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", folder)
    (package,) = folder.glob("quarot_*.deb")
    return package


@pytest.fixture(scope="module")
def unpacked(deb):
    run_program("dpkg", "-x", deb, deb.parent / "root")
    return deb.parent / "root/usr"


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def setting(unit, name):
    (value,) = re.findall(rf"^{name}=(.*)", unit.read_text(), re.MULTILINE)
    return value


def unit_command(prefix, name, environment, credentials=None):
    """The unit's command and variables, as systemd expands them with `environment` in its file."""
    unit = prefix / "lib/systemd/system" / name
    defaults = setting(unit, "Environment").replace("%C", str(prefix.parent / "cache"))
    variables = dict(pair.split("=", 1) for pair in shlex.split(defaults)) | environment
    command = []
    for word in setting(unit, "ExecStart").replace("%d", str(credentials)).split():
        if re.fullmatch(r"\$\w+", word):
            command += shlex.split(variables.get(word[1:], ""))
        else:
            command.append(re.sub(r"\$\{(\w+)\}", lambda found: variables[found[1]], word))
    return {"command": [prefix / "bin" / command[0], *command[1:]], "env": variables, "cwd": "/"}


def test_cmake_installs_what_the_deb_holds(build_dir, unpacked, tmp_path):
    run_program("cmake", "--install", build_dir, "--prefix", tmp_path)
    assert files(tmp_path) == files(unpacked)
    assert files(tmp_path) >= {
        "bin/quarot",
        "lib/systemd/system/quarot.service",
        "share/quarot/inference.proto",
        "share/quarot/nginx.conf",
        "share/doc/quarot/LICENSE",
        "share/doc/quarot/docs/operations.md",
    }


def test_the_deb_depends_on_the_libraries_that_are_opened_at_run_time(deb):
    opened = {
        package
        for folder in ["engine", "server"]
        for source in (ROOT / folder).rglob("*.cc")
        for package in re.findall(r'SharedLibrary::Open\([^,()]+,\s*"(.+?)"', source.read_text())
    }
    depends = set(re.findall(r"[\w.+-]+", run_program("dpkg-deb", "-f", deb, "Depends").stdout))
    assert "libc6" in depends and "libcurl4" in opened
    assert opened - depends == {"libcublas", "libcusolver", "libnccl2"}


def read_search_paths(*binaries):
    dynamic_sections = run_program("readelf", "--dynamic", *binaries).stdout
    assert "libstdc++.so.6" in dynamic_sections
    values = re.findall(r"Library (?:rpath|runpath): \[(.*)\]", dynamic_sections)
    return [entry for value in values for entry in value.split(":")]


def test_the_deb_has_only_relative_library_search_paths(unpacked):
    entries = read_search_paths(unpacked / "bin/quarot", *unpacked.glob("lib/quarot/*"))
    assert [entry for entry in entries if not entry.startswith("$ORIGIN")] == []


def test_the_built_binary_loads_no_library_from_the_working_directory(quarot_binary):
    assert "" not in read_search_paths(quarot_binary)


def parse_package_names(field):
    return re.findall(r"(?:^|[,|] )([\w.+-]+)", field)


def list_dependency_files(deb):
    """The files of every installed package that `deb` depends on, directly or not."""
    fields = "${binary:Package};${Package}, ${Provides};${Depends}, ${Pre-Depends}\n"
    installed = run_program("dpkg-query", "--show", f"--showformat={fields}").stdout
    providers = collections.defaultdict(list)
    for package, names, depends in (line.split(";") for line in installed.splitlines()):
        for name in parse_package_names(names):
            providers[name].append((package, depends))
    packages = set()
    pending = parse_package_names(run_program("dpkg-deb", "-f", deb, "Depends").stdout)
    while pending:
        for package, depends in providers.pop(pending.pop(), []):
            packages.add(package)
            pending += parse_package_names(depends)
    listing = run_program("dpkg", "--listfiles", *packages).stdout
    paths = [Path(line) for line in listing.splitlines() if ".so" in line]
    # ldconfig may have pointed a package's symbolic link at a newer library that no package owns.
    return {path.resolve() for path in paths if not path.is_symlink()}


def test_the_deb_runs_with_only_its_own_and_its_dependencies_libraries(deb, unpacked, tiny_model):
    # Without its cache, the loader searches only the RPATH and Debian's default directories.
    binary = unpacked / "bin/quarot"
    headers = run_program("readelf", "--program-headers", binary).stdout
    loader = [re.search(r"program interpreter: (.+)\]", headers)[1], "--inhibit-cache"]
    env = {"LD_LIBRARY_PATH": ""}
    listing = run_program(*loader, "--list", binary, env=env).stdout
    loaded = {Path(path).resolve() for path in re.findall(r"=> (/\S+)", listing)}
    assert sum(path.name.startswith("libstdc++") for path in loaded) == 1
    assert loaded - set(unpacked.resolve().rglob("*")) - list_dependency_files(deb) == set()
    sizes = ["--prompt=8", "--generate=4", "--repetitions=1", "--threads=1"]
    run_program(*loader, binary, "bench", tiny_model, "--device=cpu", *sizes, env=env)


def test_systemd_finds_no_fault_in_the_units(unpacked, tmp_path):
    for unit in (unpacked / "lib/systemd/system").iterdir():
        copy = tmp_path / unit.name
        copy.write_text(unit.read_text().replace("ExecStart=", f"ExecStart={unpacked}/bin/"))
        assert run_program(tool("systemd-analyze"), "verify", copy).stderr == ""


def test_the_unit_serves_a_chat_answer_from_the_deb(unpacked, smollm2):
    port = free_port()
    environment = {"MODEL": str(smollm2), "FLAGS": f"--port {port} --admin-port 0 --threads 1"}
    with daemon(**unit_command(unpacked, "quarot.service", environment)) as server:
        server.wait_for(f"http://127.0.0.1:{port}/health")
        assert "Paris" in answer(f"http://127.0.0.1:{port}", tokens=12)
        assert server.stop() == 0


def test_the_worker_unit_joins_a_coordinator(unpacked, tiny_model, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef0123456789abcdef\n")
    port, workers = free_port(), free_port()
    flags = f"--port {port} --admin-port 0 --data-parallel-size 0 --worker-port {workers}"
    head = {"MODEL": str(tiny_model), "FLAGS": f"{flags} --token-file {tmp_path}/token"}
    joining = {"COORDINATOR": f"127.0.0.1:{workers}", "FLAGS": "--threads 1"}
    with (
        daemon(**unit_command(unpacked, "quarot-worker.service", joining, tmp_path)),
        daemon(**unit_command(unpacked, "quarot.service", head)) as server,
    ):
        server.wait_for(f"http://127.0.0.1:{port}/health")
        assert answer(f"http://127.0.0.1:{port}")
