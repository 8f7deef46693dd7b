"""Keeping a check apart from other builds and from the machine: its work directory, and its namespaces."""

import argparse
import os
import shlex
import shutil
from pathlib import Path

from harness.options import argument_parser, chosen_afterlink
from harness.project import digest


def work_parser(description: str | None, work: Path, *, writes: bool) -> argparse.ArgumentParser:
    """A parser with the options that every safety check takes."""
    parser = argument_parser(description, writes=writes)
    parser.add_argument("--work", type=Path, default=work, help="where results are kept (default: %(default)s)")
    return parser


def snapshot(options: argparse.Namespace) -> Path:
    """Copy the command into a directory of its own, so that neither a rebuild nor older results mix with it."""
    afterlink = chosen_afterlink(options)
    copy: Path = options.work.resolve() / digest(afterlink) / "afterlink"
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
