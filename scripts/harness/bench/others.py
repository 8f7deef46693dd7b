"""Tune programs as Debian ships them, and print each one's speed-up as Markdown.

No threshold in afterlink was chosen with these. The last rows are the slowdown of an instrumented program
whose threads or processes share one loop. Run nothing else meanwhile.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.bench.race import Result, median_interval, race
from harness.bench.tools import (
    BENCH,
    measure,
    parse_arguments,
    print_method,
)
from harness.markdown import figures, print_head, print_row
from harness.project import install_packages

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
HEADERS = "/usr/include/c++"
PACKAGES = ["clang-22", "g++", "perl", "redis-tools", "ripgrep", "time"]
# Debian's server is this file under another name. Its own package would also start a service.
REDIS_SERVER = "/usr/bin/redis-check-rdb"
REDIS_TRAINING = "set,get,lpush,lpop,sadd,zadd"
RIPGREP_TRAINING = ["-j1", "--sort=path", "-n", r"\b[A-Z]\w+_t\b|operator\W+\(", HEADERS]


def tune_and_race(afterlink: Path, output: Path, program: str, train: list[str], run: list[str], rounds: int) -> Result:
    measure(afterlink, "tune", program, "-o", output, "--", "{}", *train)
    return race({"input": [program, *run], "tuned": [str(output), *run]}, rounds)["tuned"]


def ripgrep(afterlink: Path, directory: Path, rounds: int) -> Result:
    run = ["-j1", "--sort=path", "-iC1", r"template\s*<[^>]*>\s*\w+|\d{3,}", *[HEADERS] * 12]
    return tune_and_race(afterlink, directory / "rg", "/usr/bin/rg", RIPGREP_TRAINING, run, rounds)


def perl(afterlink: Path, directory: Path, rounds: int) -> Result:
    train, run = ([str(BENCH / f"inputs/{data}.pl")] for data in ("train", "eval"))
    return tune_and_race(afterlink, directory / "perl", "/usr/bin/perl", train, run, rounds)


def clang(afterlink: Path, directory: Path, rounds: int) -> Result:
    """The compiler's driver together with the libraries where it spends its time."""
    program, output = Path("/usr/bin/clang-22").resolve(), directory / "together"
    libraries = [LIBRARIES / name for name in ("libLLVM.so.22.1", "libclang-cpp.so.22.1", "libc.so.6")]

    def compile_with(driver: Path, data: str) -> list[str]:
        flags = ["--driver-mode=g++", "-resource-dir=/usr/lib/llvm-22/lib/clang/22", "-w", "-O2", "-std=c++20"]
        return [str(driver), *flags, "-c", str(BENCH / f"inputs/{data}.cpp"), "-o", "-"]

    measure(afterlink, "tune", program, *libraries, "-o", output, "--", *compile_with(program, "train"))
    tuned = ["env", f"LD_LIBRARY_PATH={output}", *compile_with(output / program.name, "eval")]
    return race({"input": ["env", *compile_with(program, "eval")], "tuned": tuned}, rounds)["tuned"]


def serve(server: Path, tests: str) -> float:
    """The processor time that a Redis server takes to answer a fixed load on a private socket."""
    with tempfile.TemporaryDirectory() as scratch:
        socket = Path(scratch, "socket")
        settings = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--dir", scratch]
        with subprocess.Popen([server, *settings], stdout=subprocess.DEVNULL) as process:
            try:
                while not socket.exists() and process.poll() is None:
                    time.sleep(0.01)
                load = ["-q", "-P", "32", "-n", "200000", "-r", "10000"]
                measure("redis-benchmark", "-s", socket, *load, "-t", tests)
                return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
            finally:
                process.terminate()


def alternate(first: Callable[[], float], second: Callable[[], float], rounds: int) -> Result:
    """Compare whole runs in turn, for what cannot share one processor in slices."""
    times = [(first(), second()) for _ in range(rounds)]
    ratios = [before / after for before, after in times]
    seconds = statistics.median(after for _, after in times)
    return Result(seconds, statistics.median(ratios), *median_interval(ratios, random.Random(1)), same_output=True)


def redis(afterlink: Path, directory: Path, rounds: int) -> Result:
    original, live = directory / "redis-server", directory / "redis.live"
    shutil.copy(REDIS_SERVER, original)
    counting, tuned = (directory / f"redis-server.{kind}" for kind in ("counting", "fast"))
    live.unlink(missing_ok=True)
    measure(afterlink, "instrument", original, "-o", counting, "--profile", live)
    serve(counting, REDIS_TRAINING)
    measure(afterlink, "optimize", original, "--profile", live, "-o", tuned)
    tests = "set,get,incr,rpush,rpop,hset,spop,mset"
    return alternate(lambda: serve(original, tests), lambda: serve(tuned, tests), 3 * rounds)


def shared_loop(afterlink: Path, directory: Path, rounds: int, workers: str) -> Result:
    """The slowdown in elapsed time, with one worker for each processor."""
    original, counting, live = (directory / f"shared-loop{suffix}" for suffix in ("", ".counting", ".live"))
    live.unlink(missing_ok=True)
    measure("cc", "-O2", "-pthread", BENCH / "src/shared_loop.c", "-o", original)
    measure(afterlink, "instrument", original, "-o", counting, "--profile", live)
    count = str(len(os.sched_getaffinity(0)))
    return alternate(
        lambda: measure(counting, workers, count)[0].seconds,
        lambda: measure(original, workers, count)[0].seconds,
        rounds,
    )


# For each name, the label of its row and what measures it.
Rows = dict[str, tuple[str, Callable[[Path, Path, int], Result]]]

PROGRAMS: Rows = {
    "clang-22": ("`clang-22`, tuned together with `libLLVM`, `libclang-cpp` and `libc`", clang),
    "redis": ("`redis-server`: its CPU time under a fixed load, in alternating runs", redis),
    "ripgrep": ("`rg`, which is written in Rust", ripgrep),
    "perl": ("`perl`", perl),
}
WORKERS: Rows = {
    "threads": ("Threads", partial(shared_loop, workers="threads")),
    "processes": ("Forked processes", partial(shared_loop, workers="processes")),
}


def main() -> None:
    args = parse_arguments(__doc__, [*PROGRAMS, *WORKERS])
    install_packages(*PACKAGES)
    print_method(args.rounds)

    def measure_rows(rows: Rows, *header: str) -> None:
        print_head(*header)
        for name, (label, measurement) in rows.items():
            if name in args.workloads:
                result = measurement(args.afterlink, args.directory, args.rounds)
                print_row(label, result)
                if not result.same_output:
                    sys.exit(f"tuned, {name} printed something else than before")
        print()

    with figures("docs/benchmarks.md", "bench/others", args.write):
        measure_rows(PROGRAMS, "Program, as Debian ships it", "Speed-up")
        measure_rows(WORKERS, "An instrumented worker on each core, in one tight loop", "Slowdown in elapsed time")
