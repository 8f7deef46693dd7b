"""Measure flow analysis beside LLVM 22, and print the results as Markdown.

Run nothing else meanwhile. This needs Debian, and installs missing packages with apt.
"""

import datetime
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from harness.bench.tools import BENCH
from harness.markdown import figures, print_table
from harness.options import argument_parser, chosen_afterlink
from harness.project import REPOSITORY, TARGET, Command, install_packages, processors, run

OPT = ["opt-22", "-disable-output"]


@dataclass(frozen=True)
class Times:
    """The seconds that a command takes."""

    wall: float
    cpu: float


def cargo_bench(package: str, name: str, *arguments: Path) -> list[str]:
    command = ["cargo", "bench", "-q", "--target-dir", str(TARGET), "-p", package, "--bench", name, "--"]
    return run(*command, *arguments, directory=REPOSITORY).splitlines()


def least_times(commands: list[Command], rounds: int) -> list[Times]:
    """Run the commands in turn, with all output discarded, and keep the best times of each."""
    runs: list[list[Times]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, costs in zip(commands, runs):
            start = time.perf_counter()
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            costs.append(Times(time.perf_counter() - start, usage.ru_utime + usage.ru_stime))
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode != 0:
                raise subprocess.CalledProcessError(child.returncode, command)
    return [Times(min(cost.wall for cost in costs), min(cost.cpu for cost in costs)) for costs in runs]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms"


def print_scaling() -> None:
    lines = cargo_bench("afterlink-flow", "scaling")
    blank = lines.index("")
    rows = [line.split() for line in lines[1:blank]]
    *_, smaller, larger = (row for row in rows if row[0] == "program")
    growth = [f"{float(large) / float(small):.0f}x" for small, large in zip(smaller[2:], larger[2:])]
    rows.append(["program, last step", "10x", *growth])
    print(f"### Scaling\n\n{lines[0]}.\n")
    print_table(rows[0], rows[1:], align_right=True)
    print_table(["Whole program", "CPU ms"], (line.rsplit(": ", 1) for line in lines[blank + 1 :]), align_right=True)


def print_inference(directory: Path, rounds: int) -> None:
    runs = [dict(map(str.split, cargo_bench("afterlink-llvm", "profi", directory))) for _ in range(rounds)]
    rows = [["Seed", "afterlink", "`opt-22` with profi", "`opt-22` without", "LLVM's profi", "Ratio"]]
    for seed in runs[0]:
        seconds = min(float(each[seed]) for each in runs)
        load: Command = [*OPT, "-passes=sample-profile", f"-sample-profile-file={directory}/{seed}.prof"]
        load.append(directory / f"{seed}.ll")
        with_profi, without = least_times([[*load, "-sample-profile-use-profi"], load], rounds)
        profi = with_profi.cpu - without.cpu
        times = map(milliseconds, [seconds, with_profi.cpu, without.cpu, profi])
        rows.append([seed, *times, f"{profi / seconds:.0f}x"])
    print("### Inference on 5,000 blocks\n\nCPU time.\n")
    print_table(rows[0], rows[1:], align_right=True)


def modules(directory: Path) -> dict[str, Path]:
    """Real IR by its description. Files from an earlier run are used again."""
    found = {}
    for flags in ["-O2", "-O0", "-O2 -g"]:
        path = found[f"`eval.cpp`, `{flags}`"] = directory / f"eval{flags.replace(' ', '')}.ll"
        if not path.exists():
            source = BENCH / "inputs/eval.cpp"
            run("clang++-22", "-std=c++20", *flags.split(), "-S", "-emit-llvm", source, "-o", path)
    path = found["Rust's `std`"] = directory / "std.ll"
    if not path.exists():
        # Rust ships its standard library with the bitcode inside, for link-time optimization.
        library = next(
            Path(run("rustc", "--print", "target-libdir", directory=REPOSITORY).strip()).glob("libstd-*.rlib")
        )
        member = next(name for name in run("ar", "t", library).split() if name.endswith(".o"))
        run("ar", "x", "--output", directory, library, member)
        run("objcopy", f"--dump-section=.llvmbc={directory}/std.bc", directory / member)
        run("llvm-dis-22", directory / "std.bc", "-o", path)
    return found


def print_command_line(afterlink: Path, directory: Path, rounds: int) -> None:
    rows = [["IR", "Size", "Blocks", "afterlink", "`opt-22`", "Ratio", "Ratio of CPU time"]]
    for description, path in modules(directory).items():
        functions = json.loads(run(afterlink, "cfg", path, "--json"))["functions"]
        blocks = sum(len(function["blocks"]) for function in functions)
        ours, theirs = least_times([[afterlink, "cfg", path], [*OPT, "-passes=print<block-freq>", path]], rounds)
        sizes = [f"{path.stat().st_size / 1e6:.1f} MB", f"{blocks:,}"]
        ratios = [f"{theirs.wall / ours.wall:.0f}x", f"{theirs.cpu / ours.cpu:.0f}x"]
        rows.append([description, *sizes, milliseconds(ours.wall), milliseconds(theirs.wall), *ratios])
    print("### `afterlink cfg` on LLVM IR\n\nWall-clock time of the whole command.\n")
    print_table(rows[0], rows[1:], align_right=True)


def main() -> None:
    parser = argument_parser(__doc__, writes=True)
    parser.add_argument("--directory", type=Path, default=TARGET / "bench/flow", help="for the inputs")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each comparison, of which the best counts")
    args = parser.parse_args()
    directory = args.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    install_packages("binutils", "clang-22", "g++", "llvm-22")
    afterlink = chosen_afterlink(args)

    with figures("docs/flow.md", "bench/flow", args.write):
        today, load = datetime.datetime.now(datetime.UTC).date(), os.getloadavg()[0]
        print(
            f"Measured on {today} with `--rounds {args.rounds}`, on {processors()}, at a load average of {load:.1f}.\n"
        )
        print_scaling()
        print_inference(directory, args.rounds)
        print_command_line(afterlink, directory, args.rounds)
