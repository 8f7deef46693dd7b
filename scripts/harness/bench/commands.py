"""Time each command that runs no program, on the smallest workload and on the largest."""

import tempfile
from pathlib import Path

from harness.bench.tools import COST_RUNS, build_workloads, measure, median_cost, parse_arguments, workload
from harness.markdown import figures, print_head, print_row

# In the order in which they need one another's files.
COMMANDS = [
    "instrument {binary} --profile {live} -o {counting}",
    "profile save {live} -o {profile}",
    "optimize {binary} --profile {profile} -o {fast}",
    "verify {binary} {fast}",
    "stress {binary} -o {other}",
    "forecast {binary} --profile {profile}",
    "report {binary} --profile {profile} -o {other}",
    "cfg {binary} --json",
    "profile show {profile} --binary {binary}",
    "profile merge {profile} {profile} -o {other}",
    "profile diff {profile} {profile}",
]


def main() -> None:
    args = parse_arguments(__doc__, ["lua", "clang"])
    build_workloads(args.directory, *args.workloads)
    with figures("docs/benchmarks.md", "bench/commands", args.write):
        print_head("Command", *args.workloads)
        with tempfile.TemporaryDirectory(dir=args.directory) as scratch:
            for command in COMMANDS:
                costs = []
                for name in args.workloads:
                    kinds = ("live", "counting", "profile", "fast", "other")
                    files = {kind: Path(scratch, f"{name}.{kind}") for kind in kinds}
                    files["binary"] = args.directory / f"{name}.bare"
                    words = [word.format_map(files) for word in command.split()]
                    costs.append(median_cost(COST_RUNS, args.afterlink, *words))
                    if command.startswith("instrument"):
                        measure(*workload(name, "train", files["counting"]))
                print_row(f"`{command.partition(' {')[0]}`", *costs)
