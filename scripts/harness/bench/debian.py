"""Tune twenty programs of all sizes as Debian ships them, to see whether any gets slower.

Each is trained with one command and timed with another: see bench/inputs/debian.toml. Run nothing else meanwhile.
"""

import json
import os
import random
import shlex
import statistics
import sys
import tomllib
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import BENCH, measure, parse_arguments, print_method
from harness.markdown import figures, print_head, print_row
from harness.project import install_packages

SYLLABLES = ["ka", "mo", "ti", "su", "ta", "no", "ren", "an", "e", "lo", "vi", "pet", "ou", "str", "7", "42"]
LINES = {"train": 40_000, "eval": 150_000}
SCRIPTS = {
    "train.bc": "scale = 700; 4 * a(1); for (i = 0; i < 50000; i++) s += i % 7; s\nquit\n",
    "eval.bc": "define g(a, b) { if (b == 0) return a; return g(b, a % b); }\n"
    "scale = 0; for (i = 1; i < 50000; i++) s += g(i * 7919, 104729 + i); s\nscale = 900; l(2)\nquit\n",
    "train.asm": "bits 64\n%assign i 0\n%rep 20000\nadd rax, i\nmov [rbx + i * 8], ecx\n%assign i i + 1\n%endrep\n",
    "eval.asm": "bits 64\n%macro step 2\n%%top: lea %1, [%1 + %2]\nvaddps ymm1, ymm2, [rsi + %2]\njnz %%top\n"
    "%endmacro\n%assign i 0\n%rep 30000\nstep rdx, i\n%assign i i + 3\n%endrep\n",
    "train.tcl": "proc run {} {foreach w [read [open train.txt]] {dict incr n $w}; dict size $n}\nputs [run]\n",
    "eval.tcl": "proc odd {w} {expr {[string length $w] % 2}}\nproc run {} {set f [open eval.txt]\n"
    "while {[gets $f l] >= 0} {foreach w [lsort [split $l]] {incr s [odd $w]}}; return $s}\nputs [run]\n",
}


def write_data(directory: Path) -> None:
    """Write the scripts, and lines of made-up words as text and as JSON, with another seed for each use."""
    directory.mkdir(exist_ok=True)
    for name, text in SCRIPTS.items():
        (directory / name).write_text(text)
    for use, count in LINES.items():
        rng = random.Random(use)
        words = ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))) for _ in range(20_000)]
        lines = [rng.choices(words, k=rng.randint(3, 12)) for _ in range(count)]
        records = [json.dumps({"id": number, "words": line}) for number, line in enumerate(lines[: count // 2])]
        (directory / f"{use}.txt").write_text("".join(" ".join(line) + "\n" for line in lines))
        (directory / f"{use}.json").write_text("\n".join(records) + "\n")


def with_file(command: str, file: Path) -> list[str]:
    return [word.replace("{}", str(file)) for word in shlex.split(command)]


def main() -> None:
    programs = tomllib.loads((BENCH / "inputs/debian.toml").read_text())
    args = parse_arguments(__doc__, list(programs))
    install_packages("time", *(programs[name]["package"] for name in args.workloads))
    directory = args.directory / "debian"
    write_data(directory)
    os.chdir(directory)
    print_method(args.rounds)
    with figures("docs/benchmarks.md", "bench/debian", args.write):
        print_head("Program", "Tuned file", "Its size", "Speed-up")
        speedups = []
        for name in args.workloads:
            program, file = programs[name], Path(programs[name]["file"])
            # Both are fresh copies with paths of one length, so that neither the page cache nor the stack favours one.
            before, after = (directory / folder / file.name for folder in ("input", "tuned"))
            for copy in (before, after):
                copy.parent.mkdir(exist_ok=True)
            measure("cp", file, before)
            measure(args.afterlink, "tune", before, "--strip-debug", "-o", after, "--", *shlex.split(program["train"]))
            commands = {"input": with_file(program["eval"], before), "tuned": with_file(program["eval"], after)}
            result = race(commands, args.rounds)["tuned"]
            print_row(name, f"`{file.name}`", f"{file.stat().st_size / 1000:,.0f} kB", result)
            if not result.same_output:
                sys.exit(f"tuned, {name} printed something else than before")
            speedups.append(result.speedup)
        print_row("Geometric mean", "", "", f"{statistics.geometric_mean(speedups):.3f}x")
        print_row("Least", "", "", f"{min(speedups):.3f}x")
