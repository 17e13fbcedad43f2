"""Times each command and route on a small and a large input, and prints a Markdown table.

Needs GNU time, 5 GB of temporary files, and a machine that is doing nothing else.
"""

import argparse
import contextlib
import re

from bench.waits import commands, routes
from bench.waits.inputs import Inputs

HEADER = (
    "| Work | Small, large | Wall, s | CPU, s | Peak, MB | Growth: job | wall | CPU | memory |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|"
)


def format_row(row, small, large):
    def growth(before, after):
        return f"{after / before:.1f}" if before else "–"

    cells = [
        row.name,
        f"{row.small:,}, {row.large:,} {row.unit}",
        f"{small.wall:.2f}, {large.wall:.2f}",
        f"{small.cpu:.2f}, {large.cpu:.2f}",
        f"{small.peak / 1e6:.0f}, {large.peak / 1e6:.0f}",
        growth(row.small, row.large),
        *map(growth, small, large),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.waits", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="picks the rows whose names match")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    flags = parser.parse_args()
    rows = [row for row in commands.ROWS + routes.ROWS if re.search(flags.pattern, row.name, re.I)]
    if not rows:
        parser.error("no row matches; see --list")
    if flags.list:
        print(*(row.name for row in rows), sep="\n")
        return
    print(HEADER)
    with contextlib.ExitStack() as stack:
        inputs = Inputs(stack)
        for row in rows:
            costs = [row.measure(inputs, size) for size in (row.small, row.large)]
            print(format_row(row, *costs), flush=True)


if __name__ == "__main__":
    main()
