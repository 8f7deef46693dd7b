"""Count the instructions that each workload executes before and after afterlink, and print them as Markdown.

Valgrind counts the whole process, libraries included. Other work on the machine does not disturb it.
"""

import re
import subprocess
from pathlib import Path

from harness.bench.tools import build_workloads, parse_arguments, tune, workload
from harness.markdown import figures, print_head, print_row
from harness.project import install_packages

WORKLOADS = ["clang", "cc1plus", "python", "sqlite", "lua"]
VALGRIND = [
    "valgrind",
    "--tool=cachegrind",
    "--cache-sim=no",
    "--cachegrind-out-file=/dev/null",
    "--trace-children=yes",
]


def executed(name: str, binary: Path) -> int:
    """The count on the `eval` input. It is kept beside `binary`, until that changes."""
    record = binary.with_name(f"{binary.name}.executed")
    if not record.exists() or record.stat().st_mtime < binary.stat().st_mtime:
        command = [*VALGRIND, *workload(name, "eval", binary)]
        log = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True).stderr
        # The other processes are those of the script that starts the program.
        record.write_text(str(max(int(count.replace(",", "")) for count in re.findall(r"I +refs: +([\d,]+)", log))))
    return int(record.read_text())


def main() -> None:
    args = parse_arguments(__doc__, WORKLOADS)
    install_packages("valgrind")
    build_workloads(args.directory, *args.workloads)
    with figures("docs/benchmarks.md", "bench/instructions", args.write):
        print_head("Workload", "Input", "Output", "Change", align_right=True)
        for name in args.workloads:
            binary = args.directory / f"{name}.bare"
            before, after = executed(name, binary), executed(name, tune(args.afterlink, name, binary))
            print_row(name, before, after, f"{after / before - 1:+.1%}")
