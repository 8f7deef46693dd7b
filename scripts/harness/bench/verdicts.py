"""Count how often `afterlink compare` claims a change: for identical files, and for a known speed-up.

Each of `--rounds` is six trials of identical files, and every third adds one of the tuned sqlite. The default
takes two to four minutes. Other work on the machine widens the intervals, but must not add false claims.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from shutil import copy

from harness.bench.tools import (
    build_workloads,
    measure,
    parse_arguments,
    run_afterlink,
    workload,
)
from harness.markdown import figures, print_head, print_row
from harness.project import Command

TRIALS_PER_ROUND = 6
# About 10 ms of work, so that a trial has dozens of pairs and may stop early.
SHORT_QUERY = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
SELECT count(DISTINCT i * i % 1009) FROM n;
"""


def run_trials(label: str, trials: int, command: Command) -> None:
    reports = [json.loads(measure(*command)[1]) for _ in range(trials)]
    pairs, seconds = (statistics.median(report[key] for report in reports) for key in ("pairs", "seconds"))
    for clock, verdict_key, time_key in ("elapsed", "verdict", "time"), ("CPU", "cpu_verdict", "cpu_time"):
        verdicts = [report[verdict_key] for report in reports]
        counts = [verdicts.count(verdict) for verdict in ("faster", "slower", "no-measurable-change", "too-few-runs")]
        times = [report[time_key] for report in reports if report[time_key]["speedup"] is not None]
        if not times:
            sys.exit(f"{label}: no trial had time for an interval; try again on a quieter machine")
        speedup, low, high = (statistics.median(time[key] for time in times) for key in ("speedup", "low", "high"))
        interval = f"{speedup:.3f}x [{low:.3f}, {high:.3f}]"
        print_row(f"{label}, {clock}", trials, *counts, interval, f"{pairs:.0f}", f"{seconds:.1f} s")


def main() -> None:
    args = parse_arguments(__doc__, ["identical", "sqlite"])
    build_workloads(args.directory, "sqlite")
    bare = args.directory / "sqlite.bare"
    compare: Command = [args.afterlink, "compare", "--json", bare]
    print("The last three columns are medians over the trials.\n")
    with figures("docs/compare.md", "bench/verdicts", args.write):
        print_head(
            "Files, clock", "Trials", "Faster", "Slower", "No change", "Too few runs", "Speed-up", "Pairs", "Time"
        )
        if "identical" in args.workloads:
            with tempfile.TemporaryDirectory() as directory:
                twin, query = Path(directory, "twin"), Path(directory, "query.sql")
                copy(bare, twin)
                query.write_text(SHORT_QUERY)
                run_trials(
                    "identical", TRIALS_PER_ROUND * args.rounds, [*compare, twin, "--budget=1.5", "--", "{}", query]
                )
        if "sqlite" in args.workloads:
            fast = run_afterlink(args.afterlink, args.directory, "sqlite").optimized
            command = workload("sqlite", "eval", Path("{}"))
            run_trials("tuned sqlite", max(args.rounds // 3, 1), [*compare, fast, "--", *command])
