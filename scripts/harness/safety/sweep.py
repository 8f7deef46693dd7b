"""Run `afterlink stress` and `afterlink instrument` on every ELF file, and print the results as Markdown.

Nothing is executed but afterlink, and each output is deleted at once. An interrupted sweep resumes where it
stopped. The exit status is 1 if there was a crash, a hang, or a complaint of the checker.
"""

import json
import os
import random
import re
import struct
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.markdown import figures, print_table
from harness.options import refuse_partial_write
from harness.project import TARGET, note
from harness.safety.isolation import snapshot, work_parser

COMMANDS = ["stress", "instrument"]
FAULTS = ["crash", "hang", "checker failure", "checker rejection"]
# 64-bit, little-endian, an executable or a shared library, x86-64 or AArch64.
ELF_HEADER = re.compile(rb"\x7fELF\x02\x01.{10}[\x02\x03]\x00[\x3e\xb7]\x00", re.DOTALL)
EXECUTABLE_SECTION = 4
ZERO_FILLED_SECTION = 8

COMPILED = "compiler-made"
# Every other reason counts against compiler-made code, though much of what it pins is assembly.
APART = {
    "linker-stubs": "linker stubs",
    "managed-runtime": "managed runtimes",
    "undecodable": "assembly and data",
    "unusual-branch": "assembly and data",
}
# A refusal gives its reason only in words.
REFUSAL_REASONS = {
    "stubs made by the linker": "linker-stubs",
    "looks code up by address": "managed-runtime",
    "holds data": "undecodable",
}


@dataclass
class Run:
    """What one command made of one file."""

    path: str
    command: str
    seconds: float = 0
    outcome: str = "rewritten"
    message: str = ""
    moved_functions: int = 0
    code_bytes: int = 0
    pinned_bytes: dict[str, int] = field(default_factory=dict)


def elf_files(roots: list[Path]) -> Iterator[Path]:
    """The executables and libraries in or under `roots`, each inode once."""
    seen = set()
    for path in sorted(path for root in roots for path in [root, *root.rglob("*")]):
        if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
            continue
        status = path.stat()
        with path.open("rb") as file:
            if ELF_HEADER.match(file.read(20)) and (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield path


def code_size(path: Path) -> int:
    """The bytes in a file's code sections."""
    with path.open("rb") as file:
        table, count = struct.unpack("<40xQ12xH2x", file.read(64))
        file.seek(table)
        headers = struct.iter_unpack("<4xIQ16xQ24x", file.read(64 * count))
    return sum(size for kind, flags, size in headers if flags & EXECUTABLE_SECTION and kind != ZERO_FILLED_SECTION)


def attempt(afterlink: Path, path: Path, command: str, timeout: float) -> Run:
    """Run one command on one file, and classify what happened."""
    run = Run(str(path), command)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=afterlink.parent) as scratch:
        profile = ["--profile", "profile"] if command == "instrument" else []
        words = [str(afterlink), command, str(path), "--output", "output", "--json", *profile]
        try:
            ended = subprocess.run(words, cwd=scratch, capture_output=True, text=True, timeout=timeout, check=False)
        except subprocess.TimeoutExpired:
            run.outcome = "hang"
            return run
    run.seconds = time.monotonic() - started
    if ended.returncode not in (0, 1):
        run.outcome, run.message = "crash", f"status {ended.returncode}: {ended.stderr.strip()}"
        return run
    report = json.loads(ended.stdout)
    if "error" in report:
        run.message = report["error"].replace(f"{path}: ", "")
        run.outcome = "checker failure" if "bug in afterlink" in run.message else "refused"
        reason = next((code for words, code in REFUSAL_REASONS.items() if words in run.message), "refused")
        run.code_bytes = code_size(path) if "no function can be moved" in run.message else 0
        run.pinned_bytes = {reason: run.code_bytes} if run.code_bytes else {}
        return run
    run.outcome = "checker rejection" if report["checker_rejections"] else "rewritten"
    run.moved_functions, run.code_bytes = report["functions_moved"], report["code_bytes"]
    run.pinned_bytes = {reason: tally["bytes"] for reason, tally in report["left_alone_by_reason"].items()}
    return run


def sweep(afterlink: Path, wanted: list[tuple[Path, str]], jobs: int, timeout: float) -> list[Run]:
    """The run of each file and command, from the journal if it is there."""
    with (afterlink.parent / "journal.jsonl").open("a+") as journal:
        journal.seek(0)
        known = {(Path(run.path), run.command): run for run in (Run(**json.loads(line)) for line in journal)}
        missing = [key for key in wanted if key not in known]
        with ThreadPoolExecutor(jobs) as pool:
            runs = pool.map(lambda key: attempt(afterlink, key[0], key[1], timeout), missing)
            for done, (key, run) in enumerate(zip(missing, runs, strict=True), 1):
                known[key] = run
                print(json.dumps(asdict(run)), file=journal, flush=True)
                if run.outcome in FAULTS or done % 200 == 0:
                    note(f"[{done}/{len(missing)}] {run.command} {run.path}: {run.outcome}")
    return [known[key] for key in wanted]


def cause(run: Run) -> str:
    """The message of a refusal without the file's name and the remedy, so that like refusals count as one."""
    return run.message.removeprefix(f"{run.path} ").partition("; ")[0]


def print_outcomes(runs: list[Run], commands: list[str]) -> None:
    """Print how many files met each fate."""
    fates = Counter(
        (f"refused: {cause(run)}" if run.outcome == "refused" else run.outcome, run.command) for run in runs
    )
    refusals = sorted({fate for fate, _ in fates if fate.startswith("refused")})
    rows: list[list[object]] = [["tried", *[len(runs) // len(commands)] * len(commands)]]
    rows += [[fate, *[fates[fate, command] for command in commands]] for fate in ["rewritten", *refusals, *FAULTS]]
    print_table(["Files", *[f"`{command}`" for command in commands]], rows)


def print_pins(runs: list[Run]) -> None:
    """Print the pinned bytes by reason, and their share of compiler-made code."""
    pinned: Counter[str] = sum((Counter(run.pinned_bytes) for run in runs), Counter())
    code = sum(run.code_bytes for run in runs)
    compiled = code - sum(pinned[reason] for reason in APART)

    def share(size: int) -> str:
        return f"{size / max(compiled, 1):.3%}"

    def row(reason: str) -> list[object]:
        files = [(run.pinned_bytes[reason], Path(run.path).name) for run in runs if reason in run.pinned_bytes]
        part = "" if reason in APART else share(pinned[reason])
        return [f"`{reason}`", APART.get(reason, COMPILED), len(files), pinned[reason], part, f"`{max(files)[1]}`"]

    reasons = sorted(pinned, key=lambda reason: (reason in APART, -pinned[reason]))
    print_table(["Reason", "Counted as", "Files", "Pinned bytes", "Share", "Most in"], map(row, reasons))
    stuck = sum(size for reason, size in pinned.items() if reason not in APART)
    print(f"{sum(run.moved_functions for run in runs):,} functions moved. Of {code:,} bytes of code,")
    print(f"{compiled:,} count as {COMPILED}, and {stuck:,} of those ({share(stuck)}) are pinned.")


def main() -> int:
    """Sweep as the command line says."""
    parser = work_parser(__doc__, TARGET / "sweep", writes=True)
    default_roots = [Path("/usr/bin"), Path("/usr/lib")]
    parser.add_argument("roots", nargs="*", type=Path, default=default_roots, help="default: /usr/bin /usr/lib")
    parser.add_argument("--command", choices=COMMANDS, help="run only this command")
    parser.add_argument("--max-size", type=float, default=float("inf"), metavar="MB", help="leave out larger files")
    parser.add_argument("--sample", type=int, metavar="N", help="take only N files, the same ones each time")
    parser.add_argument("--jobs", type=int, default=2, help="files in work at once (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds that make a hang (default: %(default)s)")
    options = parser.parse_args()
    refuse_partial_write(parser, options, "roots", "command", "max_size", "sample")

    roots = [root.resolve() for root in options.roots]
    files = [path for path in elf_files(roots) if path.stat().st_size <= options.max_size * 1e6]
    if options.sample is not None:
        files = sorted(random.Random(1).sample(files, min(options.sample, len(files))))
    commands = [options.command] if options.command else COMMANDS
    wanted = [(path, command) for path in files for command in commands]
    runs = sweep(snapshot(options), wanted, options.jobs, options.timeout)

    with figures("docs/safety.md", "safety/sweep outcomes", options.write):
        print_outcomes(runs, commands)
    with figures("docs/safety.md", "safety/sweep pins", options.write):
        print_pins([run for run in runs if run.command == commands[0]])
    faults = [run for run in runs if run.outcome in FAULTS]
    for run in faults:
        print(f"\n- {run.outcome}: `afterlink {run.command} {run.path}` {run.message}")
    return 1 if faults else 0
