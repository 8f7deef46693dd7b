"""Measure what sampled profiles gain, what recording costs, and how fast perf.data is read.

Each profile is of ten runs on the `train` input, and is timed on `eval`. Run nothing else meanwhile.
This needs `perf`, and 10 GB of memory for perf2bolt.
"""

import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import (
    LLVM,
    build_workloads,
    measure,
    parse_arguments,
    print_method,
    run_afterlink,
    workload,
)
from harness.markdown import figures, print_head, print_row

RUNS = 10
# The options of `afterlink record`: the default, and the curve around it.
RECORDINGS = {
    "`record --overhead 1`": ["--overhead=1"],
    "`record`": [],
    "`record --overhead 10 --frequency 251`": ["--overhead=10", "--frequency=251"],
}
# The frequencies of `perf record`.
PLAIN = {"`perf record -e cpu-clock:u -F 20000`": 20000, "The same at 1 kHz": 1000, "The same at 100 Hz": 100}


def training(name: str, binary: Path, runs: int) -> list[str]:
    return ["sh", "-c", " && ".join([shlex.join(workload(name, "train", binary))] * runs)]


def perf_record(frequency: int, output: Path) -> list[str]:
    return ["perf", "record", "-ecpu-clock:u", f"-F{frequency}", "-o", str(output), "--"]


def slowdown(recorder: list[str], command: list[str], rounds: int) -> float:
    """Compare the elapsed time of the command itself, which includes the pauses for traces, with that of a twin.

    The two run at once, on processors that they swap, so that both meet the same drift.
    """

    def ratio(turn: int) -> float:
        processors = sorted(os.sched_getaffinity(0))[:2]
        with tempfile.TemporaryDirectory() as directory:
            times = [Path(directory, name) for name in ("recorded", "twin")]
            runs = []
            for index, (prefix, elapsed) in enumerate(zip([recorder, []], times, strict=True)):
                pinned = ["taskset", "-c", str(processors[(turn + index) % len(processors)])]
                timed = [*prefix, *pinned, "/usr/bin/time", "-f%e", "-o", str(elapsed), *command]
                runs.append(subprocess.Popen(timed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            # One run may give too little for a profile, which is an error.
            for run in runs:
                run.wait()
            return float(times[0].read_text()) / float(times[1].read_text())

    return statistics.median(ratio(turn) for turn in range(2 * rounds)) - 1


def optimize(afterlink: Path, bare: Path, profile: Path) -> Path | None:
    """Return None if afterlink finds the profile too weak to use."""
    output = Path(f"{profile}.fast")
    command = [str(afterlink), "optimize", str(bare), "--profile", str(profile), "-o", str(output)]
    return output if subprocess.run(command, capture_output=True, check=False).returncode == 0 else None


def compare(afterlink: Path, directory: Path, name: str, rounds: int) -> None:
    bare = directory / f"{name}.bare"
    recorders: dict[str, tuple[Path, list[str]]] = {}
    for index, (label, options) in enumerate(RECORDINGS.items()):
        profile = directory / f"{name}.recorded{index}"
        recorders[label] = profile, [str(afterlink), "record", str(bare), *options, "-o", str(profile), "--"]
    for label, frequency in PLAIN.items():
        profile = directory / f"{name}.perf{frequency}"
        recorders[label] = profile, perf_record(frequency, profile)

    binaries = {"input": bare, "instrumented": run_afterlink(afterlink, directory, name).optimized}
    costs = {}
    for label, (profile, recorder) in recorders.items():
        costs[label] = f"{slowdown(recorder, training(name, bare, 1), rounds):.1%}"
        profile.unlink(missing_ok=True)
        subprocess.run([*recorder, *training(name, bare, RUNS)], capture_output=True, check=False)
        if output := optimize(afterlink, bare, profile):
            binaries[label] = output

    results = race({label: workload(name, "eval", binary) for label, binary in binaries.items()}, rounds)
    full_gain = results["instrumented"].speedup - 1
    print_head(f"Profile of {name}", "Slowdown while recording", "Speed-up", "Share of the gain")
    for label in ["instrumented", *recorders]:
        if result := results.get(label):
            share = f"{(result.speedup - 1) / full_gain:.0%}" if result.same_output else "**output differs**"
            print_row(label, costs.get(label, ""), result, share)
        else:
            print_row(label, costs[label], "no output", "")


def compare_reading(afterlink: Path, directory: Path) -> None:
    # perf2bolt needs the build that has symbols.
    binary, data, output = (directory / name for name in ("clang", "clang.perf", "clang.converted"))
    measure(*perf_record(20000, data), *training("clang", binary, RUNS))
    print_head("Reading perf.data", "Cost")
    ours, _ = measure(afterlink, "profile", "convert", data, "--binary", binary, "-o", output)
    print_row("afterlink", ours)
    print_row("perf2bolt", measure(LLVM / "perf2bolt", binary, "-nl", "-p", data, "-o", output)[0])


def main() -> None:
    args = parse_arguments(__doc__, ["clang", "cc1plus", "sqlite", "lua", "python"])
    build_workloads(args.directory, *args.workloads)
    print_method(args.rounds)
    for name in args.workloads:
        with figures("docs/sampling.md", "bench/sampling", args.write and name == "clang"):
            compare(args.afterlink, args.directory, name, args.rounds)
        print()
    if "clang" in args.workloads:
        compare_reading(args.afterlink, args.directory)
