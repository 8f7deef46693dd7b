"""Time several commands against the first one, on a machine whose speed drifts.

    race.py [-n ROUNDS] NAME=COMMAND NAME=COMMAND ...

In each round the commands take turns on one processor, in slices of about 30 ms, so that all of
them meet the same drift. A speed-up is the median over rounds of (CPU time of the first command) /
(CPU time of this one), with a 95% bootstrap interval. For single-threaded, CPU-bound commands.
"""

import argparse
import hashlib
import os
import random
import select
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

SLICE_SECONDS = 0.03
RESAMPLES = 2000


@dataclass(frozen=True)
class Run:
    """What one run of a command took and printed."""

    seconds: float
    digest: str


@dataclass(frozen=True)
class Result:
    """How one command compares with the first."""

    seconds: float
    speedup: float
    low: float
    high: float
    same_output: bool

    def __str__(self) -> str:
        return f"{self.speedup:.3f}x [{self.low:.3f}, {self.high:.3f}]"


class Runner:
    """One run of a command, advanced a slice at a time."""

    def __init__(self, command: list[str], output: IO[bytes]) -> None:
        self.command = command
        self.output = output
        self.child: subprocess.Popen[bytes] | None = None

    def advance(self, seconds: float) -> Run | None:
        """Let the command run for a while, and return its run if it has ended."""
        if self.child is None:
            self.child = subprocess.Popen(
                self.command, stdout=self.output, stdin=subprocess.DEVNULL, start_new_session=True
            )
        os.killpg(self.child.pid, signal.SIGCONT)
        handle = os.pidfd_open(self.child.pid)
        ended = select.select([handle], [], [], seconds)[0]
        os.close(handle)
        if not ended:
            os.killpg(self.child.pid, signal.SIGSTOP)
            return None
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        if self.child.returncode != 0:
            sys.exit(f"race: {shlex.join(self.command)} ended with status {self.child.returncode}")
        self.output.seek(0)
        return Run(usage.ru_utime + usage.ru_stime, hashlib.sha256(self.output.read()).hexdigest())

    def abandon(self) -> None:
        if self.child is not None and self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)


def run_round(commands: dict[str, list[str]], pace: dict[str, float], rng: random.Random) -> dict[str, Run]:
    """Run each command once. Slices follow `pace`, so that all end together."""
    runs: dict[str, Run] = {}
    with ExitStack() as cleanup:
        runners = {}
        for name in rng.sample(list(commands), len(commands)):
            runners[name] = Runner(commands[name], cleanup.enter_context(tempfile.TemporaryFile()))
            cleanup.callback(runners[name].abandon)
        while running := [name for name in runners if name not in runs]:
            for name in running:
                if run := runners[name].advance(SLICE_SECONDS * pace[name] / min(pace.values())):
                    runs[name] = run
    return runs


def median_interval(values: list[float], rng: random.Random) -> tuple[float, float]:
    medians = sorted(statistics.median(rng.choices(values, k=len(values))) for _ in range(RESAMPLES))
    tail = RESAMPLES // 40
    return medians[tail], medians[-1 - tail]


def race(commands: dict[str, list[str]], rounds: int) -> dict[str, Result]:
    """Compare each command with the first, after one round that warms up and sets the pace."""
    rng = random.Random(1)
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(processors)})
    try:
        warm_up = run_round(commands, dict.fromkeys(commands, 1.0), rng)
        pace = {name: max(run.seconds, 0.001) for name, run in warm_up.items()}
        timed = [run_round(commands, pace, rng) for _ in range(rounds)]
    finally:
        os.sched_setaffinity(0, processors)

    first = next(iter(commands))
    results = {}
    for name in commands:
        ratios = [runs[first].seconds / runs[name].seconds for runs in timed]
        low, high = median_interval(ratios, rng)
        seconds = statistics.median(runs[name].seconds for runs in timed)
        same_output = all(runs[name].digest == runs[first].digest for runs in [warm_up, *timed])
        results[name] = Result(seconds, statistics.median(ratios), low, high, same_output)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-n", type=int, default=7, metavar="ROUNDS")
    parser.add_argument("entries", nargs="+", metavar="NAME=COMMAND")
    args = parser.parse_args()
    commands = {name: shlex.split(text) for name, text in (entry.split("=", 1) for entry in args.entries)}
    results = race(commands, args.n)
    for name, result in results.items():
        print(f"{name:24} {result.seconds:7.3f} s  {result}")
    if differing := [name for name, result in results.items() if not result.same_output]:
        sys.exit(f"race: the output of {', '.join(differing)} differs from that of the first command")
