"""The repository and the machine: paths, building afterlink, and running and installing programs."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target").resolve()

Command = list[str | Path]


def note(text: str) -> None:
    """Report progress, apart from the results."""
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, directory: Path | None = None) -> str:
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def digest(*files: Path, salt: str = "") -> str:
    """A short name for the contents of some files, and of `salt`."""
    return hashlib.sha256(salt.encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def install_packages(*packages: str) -> None:
    """Install those of the Debian packages that are missing."""
    subprocess.run([REPOSITORY / ".ci/install", *packages], stdout=sys.stderr, check=True)


def build_afterlink() -> Path:
    """Make a release build, and return its path."""
    command: Command = ["cargo", "build", "--release", "--locked", "--bin", "afterlink", "--target-dir", TARGET]
    command.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(Path(path) for message in messages if (path := json.loads(message).get("executable")))


def processors() -> str:
    """The number and the model of the processors that this process may use."""
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{len(os.sched_getaffinity(0))} cores of {model}"
