"""What the sweep and the suites share: their options, the command under test, isolation, and Markdown tables."""

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))


def argument_parser(description: str | None, work: Path) -> argparse.ArgumentParser:
    """A parser with the options that every command takes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--afterlink", type=Path, help="the command to test (default: a fresh release build)")
    parser.add_argument("--work", type=Path, default=work, help="where results are kept (default: %(default)s)")
    return parser


def digest(*files: Path, salt: str = "") -> str:
    """A short name for the contents of some files, and of `salt`."""
    return hashlib.sha256(salt.encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def snapshot(afterlink: Path | None, work: Path) -> Path:
    """Copy the command into a directory of its own, so that neither a rebuild nor older results mix with it."""
    if afterlink is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPOSITORY, check=True)
        afterlink = TARGET / "release/afterlink"
    copy = work.resolve() / digest(afterlink) / "afterlink"
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(afterlink, copy)
    return copy


def in_namespaces(command: list[str], binds: dict[Path, Path], user: int | None = None) -> list[str]:
    """A command line that runs `command` with no network but loopback, and with each copy at its original's path."""
    unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    if os.geteuid() != 0:
        unshare += ["--map-current-user", "--keep-caps"]
    if user is not None:
        drop += [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    steps = [["ip", "link", "set", "lo", "up"]]
    steps += [["mount", "--bind", str(copy), str(original)] for original, copy in binds.items()]
    # The shell stays as process 1, to reap orphans.
    script = " && ".join(map(shlex.join, [*steps, drop + command])) + "; exit"
    return [*unshare, "bash", "-c", script]


def note(text: str) -> None:
    """Report progress, apart from the results."""
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with thousands separated."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row) + " |")
    print()
