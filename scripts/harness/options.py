"""The options that benchmarks and safety checks share."""

import argparse
import os
from pathlib import Path

from harness.project import build_afterlink


def argument_parser(description: str | None, *, writes: bool) -> argparse.ArgumentParser:
    """A parser with `--afterlink`, and with `--write` for a command that `writes` tables of the docs."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--afterlink",
        type=Path,
        metavar="PATH",
        default=os.environ.get("AFTERLINK") or None,
        help="use this build, and make none (default: $AFTERLINK, or else a fresh release build)",
    )
    parser.set_defaults(write=False)
    if writes:
        parser.add_argument("--write", action="store_true", help="also replace this command's tables in the docs")
    return parser


def refuse_partial_write(parser: argparse.ArgumentParser, options: argparse.Namespace, *choices: str) -> None:
    """Keep a run that any of the options named in `choices` has changed from replacing the tables of a usual one."""
    for name in choices:
        if options.write and getattr(options, name) not in (parser.get_default(name), []):
            parser.error(f"--write needs the usual, whole run; leave out the choice of {name.replace('_', '-')}")


def chosen_afterlink(options: argparse.Namespace) -> Path:
    """The absolute path of the command under test, which is built now unless it was given."""
    given: Path | None = options.afterlink
    if given is None:
        return build_afterlink()
    if not given.is_file():
        raise SystemExit(f"{given} is no file; give the path of an afterlink command")
    return given.resolve()
