"""Measure afterlink's defaults beside BOLT's best flags, and beside a rebuild from source, as Markdown.

The rebuilds use GCC's profile-guided and link-time optimization, with the same training. They are made once and kept,
which takes about 15 minutes. BOLT's three-way split takes about ten on clang. Run nothing else meanwhile.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from harness.bench.race import Result, race
from harness.bench.tools import (
    BENCH,
    WORKLOADS,
    bolt_outputs,
    build_workloads,
    parse_arguments,
    print_method,
    tune,
    workload,
)
from harness.markdown import figures, print_head, print_row

# For each name, the label of its row and its workload.
FROM_SOURCE = {
    "sqlite-source": ("SQLite", "sqlite"),
    "lua-source": ("Lua", "lua"),
    "postgres": ("PostgreSQL under `pgbench`, the server's time", "postgres"),
    "cpython": ("CPython's shared library, with no profile", "cpython"),
}


def contest(args: argparse.Namespace, name: str, binary: Path, rivals: dict[str, Path]) -> dict[str, Result]:
    """Time afterlink's output and the `rivals` against `binary`."""
    binaries = {"input": binary, "afterlink": tune(args.afterlink, name, binary)} | rivals
    results = race({label: workload(name, "eval", path) for label, path in binaries.items()}, args.rounds)
    if not results["afterlink"].same_output:
        sys.exit(f"tuned, {name} printed something else than before")
    return results


def beside_bolt(args: argparse.Namespace, names: list[str]) -> None:
    print_head("Workload", "afterlink", "BOLT's best", "Its flags")
    pairs = []
    for name in names:
        peers = bolt_outputs(args.directory, name, args.reuse_bolt)
        results = contest(args, name, args.directory / f"{name}.bare", peers)
        if working := [label for label in peers if results[label].same_output]:
            best = max(working, key=lambda label: results[label].speedup)
            print_row(name, results["afterlink"], results[best], best)
            pairs.append((results["afterlink"].speedup, results[best].speedup))
        else:
            print_row(name, results["afterlink"], "refuses the file", "")
    if pairs:
        means = (f"{statistics.geometric_mean(each):.3f}x" for each in zip(*pairs, strict=True))
        print_row("Geometric mean, where both work", *means, "")
    print()


def beside_rebuilds(args: argparse.Namespace, names: list[str]) -> None:
    print_head("Built from source", "afterlink", "Rebuilt with PGO and LTO", "afterlink against the rebuild")
    for label, name in (FROM_SOURCE[name] for name in names):
        rebuilt = args.directory / f"{name}.pgo"
        rivals = {"rebuilt": rebuilt} if rebuilt.exists() else {}
        results = contest(args, name, args.directory / f"{name}.plain", rivals)
        ours, theirs = results["afterlink"], results.get("rebuilt")
        print_row(label, ours, *([theirs, f"{ours.speedup / theirs.speedup:.3f}"] if theirs else ["", ""]))
    print()


def main() -> None:
    args = parse_arguments(__doc__, [*WORKLOADS, *FROM_SOURCE])
    linked = [name for name in args.workloads if name in WORKLOADS]
    compiled = [name for name in args.workloads if name in FROM_SOURCE]
    build_workloads(args.directory, *linked)
    sources = [FROM_SOURCE[name][1] for name in compiled]
    subprocess.run([BENCH / "rebuild", args.directory, *sources], stdout=sys.stderr, check=True)
    print_method(args.rounds)
    for table, measure, names in (("bolt", beside_bolt, linked), ("rebuilds", beside_rebuilds, compiled)):
        if names:
            with figures("README.md", f"bench/rivals {table}", args.write):
                measure(args, names)
