"""Drives a .NET library that was compiled ahead of time. Only NuGet has the compiler itself."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import fixedwidth  # type: ignore[import-not-found]

LINES = b"".join(b"%08d20200131name%04d\n" % (i, i) for i in range(5000))


def attempt(source: object, date_format: str = "yyyyMMdd", encoding: str = "latin-1") -> str:
    """The number of rows in `source`, or what went wrong."""
    try:
        columns = [
            fixedwidth.Column("number", 0, 8, fixedwidth.Int64),
            fixedwidth.Column("day", 8, 8, fixedwidth.Date, format=date_format),
            fixedwidth.Column("name", 16, 8, fixedwidth.String),
        ]
        options = fixedwidth.ReadOptions(encoding=encoding)
        return str(fixedwidth.read(source, fixedwidth.Layout(columns), options).num_rows)
    except Exception as error:  # noqa: BLE001
        return repr(error)


print(attempt(LINES), flush=True)
if sys.argv[1] == "errors":
    print(
        attempt(LINES + b"x" * 24), attempt("missing"), attempt("/"), attempt(LINES, "%"), attempt(LINES, encoding="x")
    )
elif sys.argv[1] == "collect":
    with ThreadPoolExecutor(3) as pool:
        print(sorted(set(pool.map(attempt, [source for _ in range(300) for source in (io.BytesIO(LINES), "missing")]))))
