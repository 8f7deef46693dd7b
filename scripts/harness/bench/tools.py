"""What the benchmarks share: their options, and running both tools on a workload."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.options import argument_parser, chosen_afterlink, refuse_partial_write
from harness.project import REPOSITORY, TARGET, Command, digest, processors

BENCH = REPOSITORY / "bench"
LLVM = Path("/usr/lib/llvm-22/bin")
WORKLOADS = ["clang", "python", "sqlite", "lua", "cc1plus", "libllvm"]
# How often each tool's optimizing step is timed. A first run is slower where a virtual machine must fetch its memory.
COST_RUNS = 3
# In seconds. With all its passes, BOLT may never finish on clang.
BOLT_TIME_LIMIT = 1200
# The flags with which Clang's own build runs BOLT.
BOLT_FLAGS = [
    "-reorder-blocks=ext-tsp",
    "-reorder-functions=cdsort",
    "-split-functions",
    "-split-all-cold",
    "-split-eh",
    "-dyno-stats",
]
# What other builds add to those: rustc's, and CPython's with the PLT bypass.
MORE_BOLT_FLAGS = {
    "usual": "",
    "cdsplit": "-split-strategy=cdsplit -jump-tables=move -icf=all",
    "all": "-icf=all -inline-all -inline-ap -indirect-call-promotion=all -jump-tables=aggressive -frame-opt=hot"
    " -plt=hot",
}


@dataclass(frozen=True)
class Cost:
    """The wall-clock time and peak resident memory of one command, and the CPU time if it is of one run."""

    seconds: float
    kilobytes: int
    cpu_seconds: float | None = None

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.kilobytes / 1024:,.0f} MB"


@dataclass(frozen=True)
class Product:
    """What one tool made of one workload, and at what cost."""

    instrumented: Path
    optimized: Path
    instrument: Cost
    optimize: Cost
    stripped_size: int
    coverage: float | None = None


def measure(*command: str | Path) -> tuple[Cost, bytes]:
    """Run a command that must succeed, and return its cost and its output."""
    # A direct child would report this interpreter's memory as its own peak.
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        done = subprocess.run(
            ["/usr/bin/time", "-f%M %U %S", "-o", usage.name, *command], capture_output=True, check=False
        )
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')}")
        kilobytes, user, system = usage.read().split()
        return Cost(seconds, int(kilobytes), float(user) + float(system)), done.stdout


def median_cost(runs: int, *command: str | Path) -> Cost:
    """The median time and the highest memory of several runs."""
    costs = [measure(*command)[0] for _ in range(runs)]
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.kilobytes for cost in costs))


def workload(name: str, data: str, binary: Path) -> list[str]:
    return [str(BENCH / "workload"), name, data, str(binary)]


def run_afterlink(afterlink: Path, directory: Path, name: str) -> Product:
    bare, instrumented, live, fast = (directory / f"{name}.{kind}" for kind in ("bare", "counting", "live", "fast"))
    live.unlink(missing_ok=True)
    instrument, _ = measure(afterlink, "instrument", bare, "-o", instrumented, "--profile", live)
    measure(*workload(name, "train", instrumented))
    command: Command = [afterlink, "optimize", bare, "--profile", live, "-o", fast, "--json"]
    optimize, report = median_cost(COST_RUNS, *command), measure(*command)[1]
    return Product(instrumented, fast, instrument, optimize, fast.stat().st_size, json.loads(report)["coverage"])


def tune(afterlink: Path, name: str, binary: Path) -> Path:
    """Optimize `binary` with the defaults. The output lies beside it, and is reused until either file changes."""
    counting, live, fast = (binary.with_name(f"{binary.name}.{kind}") for kind in ("counting", "live", "fast"))
    stamp, makers = fast.with_suffix(".makers"), digest(afterlink, binary)
    if not (fast.exists() and stamp.exists() and stamp.read_text() == makers):
        live.unlink(missing_ok=True)
        # PostgreSQL runs as another user.
        sharing = ["--share-profile"] if name == "postgres" else []
        measure(afterlink, "instrument", binary, "-o", counting, "--profile", live, *sharing)
        measure(*workload(name, "train", counting))
        counting.unlink()
        measure(afterlink, "optimize", binary, "--profile", live, "-o", fast)
        stamp.write_text(makers)
    return fast


def train_bolt(directory: Path, name: str) -> Cost:
    """Write NAME.fdata with BOLT's instrumented copy, and return the cost of making that copy."""
    binary, instrumented, profile = (directory / f"{name}{suffix}" for suffix in ("", ".bolt-instrumented", ".fdata"))
    cost, _ = measure(LLVM / "llvm-bolt", binary, "-instrument", f"-instrumentation-file={profile}", "-o", instrumented)
    measure(*workload(name, "train", instrumented))
    return cost


def run_bolt(directory: Path, name: str, reuse: bool) -> Product | None:
    """Return None for a distribution's own file: it has no relocations or symbols, so BOLT refuses it."""
    binary = directory / name
    if not binary.exists():
        return None
    kinds = ("bolt-instrumented", "fdata", "bolt", "bolt-stripped", "bolt.cost")
    instrumented, profile, optimized, stripped, record = (directory / f"{name}.{kind}" for kind in kinds)
    if reuse and record.exists():
        steps = map(str.split, record.read_text().splitlines())
        costs = {step: Cost(float(seconds), int(kilobytes)) for step, seconds, kilobytes in steps}
    else:
        record.unlink(missing_ok=True)
        instrument = train_bolt(directory, name)
        optimize = median_cost(COST_RUNS, LLVM / "llvm-bolt", binary, "-data", profile, "-o", optimized, *BOLT_FLAGS)
        costs = {"instrument": instrument, "optimize": optimize}
        record.write_text("".join(f"{step} {cost.seconds:.3f} {cost.kilobytes}\n" for step, cost in costs.items()))
    measure(LLVM / "llvm-strip", optimized, "-o", stripped)
    return Product(instrumented, optimized, costs["instrument"], costs["optimize"], stripped.stat().st_size)


def bolt_outputs(directory: Path, name: str, reuse: bool) -> dict[str, Path]:
    """BOLT's output for each set of flags that gives a working program."""
    binary, profile = directory / name, directory / f"{name}.fdata"
    if not binary.exists():
        return {}
    if not (reuse and profile.exists()):
        train_bolt(directory, name)
    outputs = {}
    for label, flags in MORE_BOLT_FLAGS.items():
        output, failed = (directory / f"{name}.bolt-{label}{suffix}" for suffix in ("", ".failed"))
        if not (reuse and (output.exists() or failed.exists())):
            output.unlink(missing_ok=True)
            command: Command = [LLVM / "llvm-bolt", binary, "-data", profile, "-o", output, *BOLT_FLAGS, *flags.split()]
            subprocess.run(["timeout", str(BOLT_TIME_LIMIT), *command], capture_output=True, check=False)
        if subprocess.run(workload(name, "eval", output), capture_output=True, check=False).returncode == 0:
            outputs[label] = output
        else:
            failed.touch()
    return outputs


def print_method(rounds: int) -> None:
    print(f"On {processors()}.")
    print(f"Speed-ups are medians of {rounds} rounds, with 95% intervals.\n")


def build_workloads(directory: Path, *names: str) -> None:
    """Put the binaries of the workloads in `directory`, unless they are there."""
    subprocess.run([BENCH / "build", directory, *names], stdout=sys.stderr, check=True)


def parse_arguments(description: str | None, known: list[str], *, writes: bool = True) -> argparse.Namespace:
    """The options of a benchmark over the `known` workloads. Builds afterlink unless one is given."""
    parser = argument_parser(description, writes=writes)
    parser.add_argument("directory", nargs="?", metavar="DIR", help="where binaries are kept (default: target/bench)")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--reuse-bolt", action="store_true", help="take BOLT's earlier outputs and costs from DIR")
    rounds = os.environ.get("ROUNDS", "7")
    parser.add_argument("--rounds", type=int, default=rounds, metavar="N", help="timed rounds (default: $ROUNDS, or 7)")
    args = parser.parse_intermixed_args()
    if args.directory in known:
        args.directory, args.workloads = None, [args.directory, *args.workloads]
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"no workload named {unknown[0]}")
    refuse_partial_write(parser, args, "workloads")
    args.directory = Path(args.directory or TARGET / "bench").resolve()
    args.directory.mkdir(parents=True, exist_ok=True)
    args.workloads = args.workloads or known
    args.afterlink = chosen_afterlink(args)
    return args
