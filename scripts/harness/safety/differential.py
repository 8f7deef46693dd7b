"""Check that generated programs behave the same before and after afterlink, and print the results as Markdown.

Odd seeds are C++ with exceptions, and even ones come from csmith. The seed also chooses GCC or Clang, the level and other
flags. Each program is instrumented, optimized with a profile of one input, and stressed, and all three then run on
other inputs too. Compiled programs are kept, so a later run only rewrites them. The exit status is 1 for any
difference, failure or complaint of the checker, and the files of such a case stay in its folder.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.markdown import figures, print_table
from harness.options import refuse_partial_write
from harness.project import TARGET, install_packages, note, run
from harness.safety import cxx_generator
from harness.safety.isolation import snapshot, work_parser

# Names the folder of compiled programs. Raise it when a seed is to give another program.
GENERATION = 1
TRAINING_INPUT = "0"
INPUTS = [TRAINING_INPUT, "1", "2", "3"]
# Limits in seconds of CPU time, which a busy machine does not use up. Some of csmith's programs never end.
ORIGINAL_LIMIT = 0.1
REWRITTEN_LIMIT = 10
LEVELS = ["-O0", "-O1", "-O2", "-O2", "-O2", "-O3", "-O3", "-Os"]
# Each is given to one program in five.
OPTIONAL_FLAGS = ["-fno-omit-frame-pointer", "-fcf-protection", "-fstack-protector-strong", "-fno-plt", "-Wl,-z,now"]
FORMS = [["-fPIE", "-pie"], ["-fno-pie", "-no-pie"], ["-fPIC", "-shared"]]
CSMITH_FLAGS = "--max-funcs 8 --max-block-depth 3 --max-block-size 3 --max-expr-complexity 4 --max-array-dim 2"
CSMITH_FLAGS += " --max-array-len-per-dim 4 --no-argc --concise"
CSMITH_SIZES = range(8_000, 60_000)
MAIN = "void run(unsigned long);\nint main(int argc, char **argv) { run(argv[1][0] - '0'); }\n"


@dataclass
class Result:
    """What became of one program."""

    seed: int
    group: str
    faults: list[str] = field(default_factory=list)
    changes: Counter[str] = field(default_factory=Counter)


def csmith_source(rng: random.Random, folder: Path) -> str:
    """A program of csmith's, whose integer variables start from values that depend on the input."""
    text = ""
    while len(text) not in CSMITH_SIZES:
        text = run("csmith", "--seed", str(rng.getrandbits(31)), *CSMITH_FLAGS.split(), directory=folder)
    variables = re.findall(r"^static (?:volatile )?u?int\d+_t (g_\d+) =", text, re.MULTILINE)
    changes = "".join(f"if (input == {rng.randint(1, 4)}) {name} = {rng.randint(-1, 3)};\n" for name in variables)
    text = text.replace("int main (void)", "static int checked(void)")
    return f"{text}\nvoid run(unsigned long input) {{\n{changes}checked();\n}}\n"


def behaviour(program: Path, data: str, limit: float) -> str:
    """The status and output of a run. A library is run by the `main` beside it."""
    is_library = program.suffix == ".so"
    done = subprocess.run(
        [program.with_name("main") if is_library else program, data],
        env={"LD_PRELOAD": str(program)} if is_library else {},
        capture_output=True,
        # The timer outlives `exec`, and its signal ends the process. This process has no other thread.
        preexec_fn=partial(signal.setitimer, signal.ITIMER_VIRTUAL, limit),
        check=False,
    )
    return f"status {done.returncode}: {(done.stdout + done.stderr).decode(errors='replace')}"


def compile_program(seed: int, folder: Path) -> None:
    """Leave in `folder` a program that ends, and `case.json` with what it prints."""
    rng, is_cxx = random.Random(seed), seed % 2 == 1
    compiler = rng.choice(["g++", "clang++-22"] if is_cxx else ["gcc", "clang-22"])
    level, form = rng.choice(LEVELS), rng.choice(FORMS)
    flags = [level, *form, *(flag for flag in OPTIONAL_FLAGS if rng.random() < 0.2), *rng.choice([[], ["-s"], ["-g"]])]
    source = folder / ("program.cpp" if is_cxx else "program.c")
    program = folder / ("program.so" if "-shared" in form else "program")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.c").write_text(MAIN)
    main = [] if "-shared" in form else ["-x", "c", "main.c"]
    command = [
        compiler,
        "-w",
        *flags,
        *([] if is_cxx else ["-fno-inline", "-I/usr/include/csmith"]),
        source.name,
        *main,
    ]
    while True:
        source.write_text(cxx_generator.generate(rng) if is_cxx else csmith_source(rng, folder))
        run(*command, "-o", program, directory=folder)
        if "-shared" in form:
            run("gcc", "main.c", "-Wl,-rpath,$ORIGIN", "-L.", f"-l:{program.name}", "-o", "main", directory=folder)
        expected = {data: behaviour(program, data, ORIGINAL_LIMIT) for data in INPUTS}
        expected = {data: output for data, output in expected.items() if output.startswith("status 0:")}
        if TRAINING_INPUT in expected and len(expected) > 1:
            break
    group = f"{'C++' if is_cxx else 'csmith'}, {'Clang' if 'clang' in compiler else 'GCC'}"
    case = {"program": program.name, "group": group, "command": command, "expected": expected}
    (folder / "case.new").write_text(json.dumps(case, indent=1))
    (folder / "case.new").rename(folder / "case.json")


def check(afterlink: Path | None, cache: Path, seed: int) -> Result:
    """Compile one program unless that has been done, and try `afterlink` on it."""
    folder = cache / str(seed)
    if not (folder / "case.json").exists():
        compile_program(seed, folder)
    case = json.loads((folder / "case.json").read_text())
    result, program = Result(seed, case["group"]), folder / case["program"]
    if afterlink is None:
        return result
    scratch = folder / afterlink.parent.name
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    (scratch / "main").symlink_to(folder / "main")
    profile = ["--profile", str(scratch / "profile")]

    def rewrite(command: str, flags: list[str]) -> Path | None:
        output = scratch / f"{command}{program.suffix}"
        words = [str(afterlink), command, str(program), "-o", str(output), "--json", *flags]
        done = subprocess.run(words, capture_output=True, text=True, env={"RAYON_NUM_THREADS": "1"}, check=False)
        if done.returncode != 0:
            result.faults.append(f"{command} failed: {done.stdout.strip()} {done.stderr.strip()}")
            return None
        report = json.loads(done.stdout)
        if report["checker_rejections"]:
            result.faults.append(f"the checker refused a copy of {command}: {report['checker_rejections']}")
        result.changes.update(report.get("passes") or {})
        return output

    def compare(output: Path | None, inputs: list[str]) -> None:
        for data in inputs:
            if output and (got := behaviour(output, data, REWRITTEN_LIMIT)) != case["expected"][data]:
                result.faults.append(f"{output.name} differs on input {data}: {got[:200]!r}")

    inputs = list(case["expected"])
    counting = rewrite("instrument", profile)
    compare(counting, [TRAINING_INPUT])
    compare(counting and rewrite("optimize", profile), inputs)
    compare(counting, inputs[1:])
    compare(rewrite("stress", ["--seed", str(seed)]), inputs)
    if not result.faults:
        shutil.rmtree(scratch)
    return result


def main() -> int:
    parser = work_parser(__doc__, TARGET / "differential", writes=True)
    parser.add_argument("--count", type=int, default=1000, help="how many programs (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="that of the first program (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="programs at a time")
    parser.add_argument("--compile-only", action="store_true", help="only compile the programs, for later runs")
    options = parser.parse_args()
    refuse_partial_write(parser, options, "count", "seed", "compile_only")
    install_packages("clang-22", "csmith", "g++", "libcsmith-dev")
    afterlink = None if options.compile_only else snapshot(options)
    cache = options.work.resolve() / f"programs-{GENERATION}"

    results = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for result in pool.map(partial(check, afterlink, cache), range(options.seed, options.seed + options.count)):
            results.append(result)
            for fault in result.faults:
                note(f"{cache / str(result.seed)}: {fault}")
    if options.compile_only:
        return 0
    programs = Counter(result.group for result in results)
    faulty = Counter(result.group for result in results if result.faults)
    changes = sum((result.changes for result in results), Counter[str]())
    with figures("docs/safety.md", "safety/differential", options.write):
        rows = [(group, count, faulty[group]) for group, count in sorted(programs.items())]
        print_table(["Generator and compiler", "Programs", "With a difference or a refusal"], rows, align_right=True)
    print_table(["Pass", "Places changed"], sorted(changes.items()), align_right=True)
    return int(faulty.total() > 0)
