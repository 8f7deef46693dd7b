"""Printing tables as Markdown, and writing them into the docs."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from harness.project import REPOSITORY


def print_row(*cells: object) -> None:
    """Print a row at once, with thousands separated."""
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |", flush=True)


def print_head(*columns: str, align_right: bool = False) -> None:
    """Start a table. The first column is always aligned left."""
    print_row(*columns)
    print("|---" + ("|--:" if align_right else "|---") * (len(columns) - 1) + "|")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], align_right: bool = False) -> None:
    """Print a whole table, and an empty line."""
    print_head(*header, align_right=align_right)
    for row in rows:
        print_row(*row)
    print()


class Transcript(io.StringIO):
    """Keeps what is written, and passes it on to standard output."""

    def __init__(self) -> None:
        super().__init__()
        self.stdout = sys.stdout

    def write(self, text: str) -> int:
        self.stdout.write(text)
        self.stdout.flush()
        return super().write(text)


@contextmanager
def figures(page: str, name: str, write: bool) -> Iterator[None]:
    """If `write`, what the body prints replaces the lines between the markers of this `name` in `page`.

    The page stays as it is if the body fails.
    """
    if not write:
        yield
        return
    path = REPOSITORY / page
    begin, end = f"<!-- {name} begins -->\n", f"<!-- {name} ends -->\n"

    def surroundings() -> tuple[str, str]:
        before, _, rest = path.read_text().partition(begin)
        if end not in rest:
            sys.exit(f"{page} has no place for the figures; add the lines\n{begin}{end}")
        return before + begin, rest[rest.index(end) :]

    # Missing markers should not wait for the end of a long run.
    surroundings()
    with redirect_stdout(Transcript()) as transcript:
        yield
    before, after = surroundings()
    path.write_text(before + transcript.getvalue().strip("\n") + "\n" + after)
