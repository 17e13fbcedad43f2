"""Code built for one instruction set must not be shared with the rest of the program."""

import subprocess


def test_each_instruction_set_exports_only_its_table(build_dir):
    objects = list((build_dir / "kernels").glob("**/simd/*.o"))
    assert objects
    for path in objects:
        listing = subprocess.check_output(
            ["nm", "--extern-only", "--defined-only", path], text=True
        )
        symbols = [line.split()[-1] for line in listing.splitlines()]
        code = [name for name in symbols if not name.startswith(("DW.ref.", "__odr_asan"))]
        assert len(code) == 1 and code[0].endswith("KernelsE"), (path.name, code)
