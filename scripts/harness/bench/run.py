"""Measure what afterlink and BOLT 22 cost on real programs, and print the results as Markdown.

afterlink gets NAME.bare, which has no symbols and no relocations. BOLT gets NAME, the same code with
both. Each trains on the `train` input and is checked on `eval`. Run nothing else meanwhile.

This needs Debian 12, and installs missing packages with apt. BOLT needs 16 GB to instrument clang.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from harness.bench.race import Result, race
from harness.bench.tools import (
    WORKLOADS,
    Product,
    build_workloads,
    parse_arguments,
    print_method,
    run_afterlink,
    run_bolt,
    workload,
)
from harness.markdown import figures, print_head, print_row


@dataclass(frozen=True)
class Row:
    """One tool's results on one workload."""

    product: Product
    same_output: bool
    slowdown: float
    growth: float


def compare(name: str, bare: Path, products: dict[str, Product], rounds: int) -> dict[str, Row]:
    def against_input(data: str, binaries: dict[str, Path], rounds: int) -> dict[str, Result]:
        entries = {"input": bare} | binaries
        return race({tool: workload(name, data, binary) for tool, binary in entries.items()}, rounds)

    checked = against_input("eval", {tool: made.optimized for tool, made in products.items()}, 1)
    training = against_input("train", {tool: made.instrumented for tool, made in products.items()}, rounds)
    size = bare.stat().st_size
    return {
        tool: Row(made, checked[tool].same_output, 1 / training[tool].speedup, made.stripped_size / size)
        for tool, made in products.items()
    }


def print_workload(name: str, rows: dict[str, Row]) -> None:
    for tool, row in rows.items():
        made = row.product
        output = "same" if row.same_output else "**differs**"
        coverage = "" if made.coverage is None else f"{made.coverage:.2%}"
        costs = made.optimize, made.instrument, f"{row.slowdown:.2f}x", f"{row.growth:.2f}x"
        print_row(name, tool, output, coverage, *costs)
    if "BOLT" not in rows:
        print_row(name, "BOLT", "refuses the file", *[""] * 5)


def main() -> None:
    args = parse_arguments(__doc__, WORKLOADS)
    directory, names, afterlink = args.directory, args.workloads, args.afterlink
    build_workloads(directory, *names)

    print_method(args.rounds)
    costs = "Optimize", "Instrument", "Training slowdown", "Stripped size"
    with figures("docs/benchmarks.md", "bench/run", args.write):
        print_head("Workload", "Tool", "Output", "Coverage", *costs)
        all_same = True
        for name in names:
            products = {"afterlink": run_afterlink(afterlink, directory, name)}
            if peer := run_bolt(directory, name, args.reuse_bolt):
                products["BOLT"] = peer
            rows = compare(name, directory / f"{name}.bare", products, args.rounds)
            print_workload(name, rows)
            all_same &= rows["afterlink"].same_output
        if not all_same:
            sys.exit("an optimized program printed something else than its input did")
