"""Each top-level folder includes only from the folders below it."""

import os
import re

from support.paths import ROOT

MAY_INCLUDE = {
    "kernels": {"kernels"},
    "engine": {"engine", "kernels"},
    "server": {"server", "engine", "proto"},
}
FOLDERS = {*MAY_INCLUDE, "proto", "tests"}
# The kernels build with only a compiler, and the engine knows nothing of RPC or HTTP.
BARRED_LIBRARIES = {
    "kernels": {"absl", "boost", "google", "grpcpp", "nlohmann", "spdlog"},
    "engine": {"boost", "google", "grpcpp"},
    "server": set(),
}


def violations(root):
    for folder, allowed in MAY_INCLUDE.items():
        barred = FOLDERS - allowed | BARRED_LIBRARIES[folder] | {".."}
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in {".h", ".cc", ".cu", ".cuh", ".inc"}:
                continue
            text = path.read_text(encoding="utf-8")
            for include in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
                if os.path.normpath(include).split("/")[0] in barred:
                    yield f"{path.relative_to(root)} includes {include}"


def test_the_tree_keeps_its_layers():
    assert list(violations(ROOT)) == []


def test_an_upward_include_is_found(tmp_path):
    (tmp_path / "engine").mkdir()
    includes = ["kernels/a.h", "server/b.h", "../server/c.h"]
    (tmp_path / "engine/x.cc").write_text("".join(f'#include "{name}"\n' for name in includes))
    assert list(violations(tmp_path)) == [f"engine/x.cc includes {name}" for name in includes[1:]]


def test_no_two_headers_define_the_same_type():
    """The linker would silently merge their inline functions."""
    owners = {}
    for folder in MAY_INCLUDE:
        for path in (ROOT / folder).rglob("*.h"):
            space = None
            for line in path.read_text(encoding="utf-8").splitlines():
                if opened := re.match(r"namespace ([\w:]+) \{", line):
                    space = opened[1]
                elif defined := re.match(r"(?:class|struct) (\w+)(?: final)? [:{]", line):
                    owners.setdefault((space, defined[1]), []).append(path.name)
    assert owners and {name: files for name, files in owners.items() if len(files) > 1} == {}
