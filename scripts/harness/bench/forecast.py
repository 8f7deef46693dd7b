"""Print the forecast for each program whose speed-up is measured, and what its report costs, as Markdown.

The forecast depends on no machine. For the times, run nothing else meanwhile.
"""

import json
import shutil
import statistics
from pathlib import Path

from harness.bench import others
from harness.bench.tools import (
    BENCH,
    WORKLOADS,
    build_workloads,
    measure,
    parse_arguments,
    workload,
)
from harness.markdown import print_head, print_row
from harness.project import Command, install_packages

PROGRAMS = {"redis-server": others.REDIS_SERVER, "rg": "/usr/bin/rg", "perl": "/usr/bin/perl"}


def train(afterlink: Path, directory: Path, name: str) -> Command:
    """Train as `run` and `others` do, and return the arguments that name the program and its profile."""
    original = directory / f"{name}.bare"
    counting, live = (directory / f"{name}.forecast-{kind}" for kind in ("counting", "live"))
    if name in PROGRAMS:
        shutil.copy(PROGRAMS[name], original)
    live.unlink(missing_ok=True)
    measure(afterlink, "instrument", original, "-o", counting, "--profile", live)
    if name == "redis-server":
        others.serve(counting, others.REDIS_TRAINING)
    elif name == "rg":
        measure(counting, *others.RIPGREP_TRAINING)
    elif name == "perl":
        measure(counting, BENCH / "inputs/train.pl")
    else:
        measure(*workload(name, "train", counting))
    return [original, "--profile", live]


def main() -> None:
    args = parse_arguments(__doc__, [*WORKLOADS, *PROGRAMS], writes=False)
    install_packages(*others.PACKAGES)
    built = [name for name in args.workloads if name in WORKLOADS]
    build_workloads(args.directory, *built)
    print_head("Program", "Hot lines", "Hot pages", "Taken branches", "Instructions", "Report", "Its time", "`optimize`")
    for name in args.workloads:
        subject = train(args.afterlink, args.directory, name)
        commands = [
            [args.afterlink, command, *subject, "-o", args.directory / f"{name}.{kind}", "--json"]
            for command, kind in (("report", "html"), ("optimize", "forecast-fast"))
        ]
        rounds = [[measure(*command) for command in commands] for _ in range(args.rounds)]
        figures = json.loads(rounds[0][0][1])
        before, after = (1000 * figures[f"taken_branches_{it}"] / figures["instructions"] for it in ("before", "after"))
        print_row(
            name,
            *(f"{figures[f'{key}_before']:,} → {figures[f'{key}_after']:,}" for key in ("hot_lines", "hot_pages")),
            f"{before:.0f} → {after:.0f}",
            f"{-figures['instructions_saved'] / figures['instructions']:+.1%}",
            f"{figures['report_size'] / 1e6:.1f} MB, {figures['functions_drawn']:,} functions drawn",
            *(f"{statistics.median(cost.seconds for cost, _ in runs):.2f} s" for runs in zip(*rounds, strict=True)),
        )
