"""What the benchmarks share: running both tools on a workload, and printing tables."""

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

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent
LLVM = Path("/usr/lib/llvm-22/bin")
WORKLOADS = ["clang", "python", "sqlite", "lua", "cc1plus", "libllvm"]
# How often each tool's optimizing step is timed. A first run is slower where a virtual machine must fetch its memory.
COST_RUNS = 3
# The flags with which Clang's own build runs BOLT.
BOLT_FLAGS = [
    "-reorder-blocks=ext-tsp",
    "-reorder-functions=cdsort",
    "-split-functions",
    "-split-all-cold",
    "-split-eh",
    "-dyno-stats",
]


@dataclass(frozen=True)
class Cost:
    """The wall-clock time and peak resident memory of one command."""

    seconds: float
    kilobytes: int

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
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "-f%M", "-o", peak.name, *command], capture_output=True, check=False)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')}")
        return Cost(seconds, int(peak.read())), done.stdout


def median_cost(runs: int, *command: str | Path) -> Cost:
    """The median time and the highest memory of several runs."""
    costs = [measure(*command)[0] for _ in range(runs)]
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.kilobytes for cost in costs))


def workload(name: str, data: str, binary: Path) -> list[str]:
    return [str(HERE / "workload"), name, data, str(binary)]


def run_afterlink(afterlink: Path, directory: Path, name: str) -> Product:
    bare, instrumented, live, fast = (directory / f"{name}.{kind}" for kind in ("bare", "counting", "live", "fast"))
    live.unlink(missing_ok=True)
    instrument, _ = measure(afterlink, "instrument", bare, "-o", instrumented, "--profile", live)
    measure(*workload(name, "train", instrumented))
    command: list[str | Path] = [afterlink, "optimize", bare, "--profile", live, "-o", fast, "--json"]
    optimize, report = median_cost(COST_RUNS, *command), measure(*command)[1]
    return Product(instrumented, fast, instrument, optimize, fast.stat().st_size, json.loads(report)["coverage"])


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
        bolt = LLVM / "llvm-bolt"
        instrument, _ = measure(bolt, binary, "-instrument", f"-instrumentation-file={profile}", "-o", instrumented)
        measure(*workload(name, "train", instrumented))
        optimize = median_cost(COST_RUNS, bolt, binary, "-data", profile, "-o", optimized, *BOLT_FLAGS)
        costs = {"instrument": instrument, "optimize": optimize}
        record.write_text("".join(f"{step} {cost.seconds:.3f} {cost.kilobytes}\n" for step, cost in costs.items()))
    measure(LLVM / "llvm-strip", optimized, "-o", stripped)
    return Product(instrumented, optimized, costs["instrument"], costs["optimize"], stripped.stat().st_size)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_method(rounds: int) -> None:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    processor = next(models).partition(":")[2].strip()
    print(f"On {len(os.sched_getaffinity(0))} cores of {processor}.")
    print(f"Speed-ups are medians of {rounds} rounds, with 95% intervals.\n")


def build_afterlink() -> Path:
    command = ["cargo", "build", "--release", "--bin", "afterlink", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(Path(path) for message in messages if (path := json.loads(message).get("executable")))


def parse_arguments(description: str | None, known: list[str]) -> argparse.Namespace:
    """The options of a benchmark over the `known` workloads. Builds afterlink unless one is given."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", metavar="DIR", help="where binaries are kept (default: target/bench)")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--reuse-bolt", action="store_true", help="take BOLT's earlier outputs and costs from DIR")
    parser.add_argument("--afterlink", type=Path, metavar="PATH", help="measure this build instead of making one")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="timed rounds per workload (default: 7)")
    args = parser.parse_intermixed_args()
    if args.directory in known:
        args.directory, args.workloads = None, [args.directory, *args.workloads]
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"no workload named {unknown[0]}")
    args.directory = Path(args.directory or REPOSITORY / "target/bench").resolve()
    args.directory.mkdir(parents=True, exist_ok=True)
    args.workloads = args.workloads or known
    args.afterlink = args.afterlink.resolve() if args.afterlink else build_afterlink()
    return args
