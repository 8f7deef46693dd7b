"""Train a program in each of many languages on its happy path, then run its error paths on the rewritten files.

Each program, or the runtime that runs it, is stripped, and then instrumented, tuned and shuffled. In every
scenario each of these must print what the input prints and end as it ends, or else afterlink must have refused
the file for the expected reason. The rewritten files appear at the originals' paths in a private mount
namespace. Builds and runs have no network but loopback.

This needs Debian 12, npm, pip and micromamba. It installs Debian's packages with apt, and all others in the work
directory. The exit status is 1 if any result differs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from harness.markdown import figures, print_table
from harness.options import refuse_partial_write
from harness.project import REPOSITORY, digest, install_packages, note
from harness.safety.isolation import in_namespaces, snapshot, work_parser

PROGRAMS = REPOSITORY / "safety/programs"
TRAINING = "work"
SCENARIOS = [TRAINING, "errors", "collect", "overflow", "signal", "backtrace", "crash"]
# The input must survive the other scenarios, or the program does not test what it was written for.
MAY_BE_FATAL = ["overflow", "signal", "crash"]
VARIANTS = ["instrumented", "tuned", "shuffled"]
RUN_SECONDS = 300
ENVIRONMENT = {
    "PATH": "/usr/bin:/usr/sbin",
    "LC_ALL": "C.UTF-8",
    "NO_COLOR": "1",
    "DO_NOT_TRACK": "1",
    "DENO_NO_UPDATE_CHECK": "1",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_EnableDiagnostics": "0",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "0",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "MONO_DEBUG": "no-gdb-backtrace",
}

# The copy that stands in for each original.
Binds = dict[Path, Path]


class Failure(Exception):
    """Ends the test of one language."""


@dataclass(frozen=True)
class Language:
    """A table in `programs/languages.toml`. There, $TOOLS holds the installed package and $LIB Debian's libraries."""

    name: str
    # The sources, in `programs`. Commands run in a copy of this folder. Default: the name.
    folder: str
    debian: list[str] = field(default_factory=list)
    # At most one package from another registry, with its version.
    conda: str = ""
    npm: str = ""
    pypi: str = ""
    build: str = "true"
    # A shell command, to which the name of a scenario is appended.
    run: str = "./program"
    # What afterlink rewrites.
    files: list[str] = field(default_factory=lambda: ["program"])
    # False where the input does not survive `strip`.
    strip: bool = True
    # Whether to test the files with their symbols too, which the program's backtraces then name.
    symbols: bool = False
    # Scenarios that the program lacks.
    without: list[str] = field(default_factory=list)
    # Words of the message with which afterlink may refuse a file.
    refusal: str = ""
    # A pattern for output that is known to differ. docs/safety.md must list each.
    ignore: str = ""

    @property
    def scenarios(self) -> list[str]:
        """The scenarios that the program has."""
        return [scenario for scenario in SCENARIOS if scenario not in self.without]


def install(language: Language, toolchains: Path) -> Path:
    """Install what a language needs, and return the directory of the package that is not Debian's."""
    install_packages("iproute2", "gcc", *language.debian)
    package = language.conda or language.npm or language.pypi
    tools = toolchains / re.sub("[@/=]+", "-", package).strip("-")
    if not package or (tools / "installed").exists():
        return tools
    note(f"installing {package}")
    shutil.rmtree(tools, ignore_errors=True)
    if language.conda:
        command = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
    elif language.npm:
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefix"]
    else:
        command = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--only-binary=:all:", "-t"]
    subprocess.run([*command, str(tools), package], stdout=sys.stderr, check=True)
    (tools / "installed").touch()
    return tools


def comparable(ended: subprocess.CompletedProcess[str], scenario: str) -> str:
    """What a run did, without what may differ: addresses, process ids, and the place where a stack ran out."""
    errors = "" if scenario == "overflow" else ended.stderr
    text = f"status {ended.returncode}\n{ended.stdout}\nstandard error:\n{errors}"
    return re.sub(r"0x[0-9a-fA-F]+|\b[0-9a-f]{12}\b|\$[0-9A-F]{12,}|(?<=line 1:) +\d+", "N", text)


class Program:
    """A language's program, built."""

    def __init__(self, language: Language, work: Path) -> None:
        """Build the program, unless the same sources were built in the same way before."""
        self.language = language
        sources = PROGRAMS / language.folder
        tools = install(language, work / "toolchains")
        key = digest(*sorted(sources.iterdir()), salt=f"{language.build} {tools}")
        self.directory = work / "built" / f"{language.name}.{key}"
        self.environment = ENVIRONMENT | {
            "HOME": str(work / "home"),
            "TOOLS": str(tools),
            "LIB": "/usr/lib/x86_64-linux-gnu",
        }
        self.files = [(self.directory / Template(f).substitute(self.environment)).resolve() for f in language.files]
        if not (self.directory / "built").exists():
            note(f"building {language.name}")
            shutil.copytree(sources, self.directory, dirs_exist_ok=True)
            ended = self.shell(language.build, {}, None)
            if ended.returncode != 0:
                raise Failure(f"the build failed:\n{ended.stdout}{ended.stderr}")
            (self.directory / "built").touch()

    def shell(self, command: str, binds: Binds, seconds: int | None) -> subprocess.CompletedProcess[str]:
        """Run a shell command beside the program, in new namespaces."""
        words = in_namespaces(["bash", "-c", f"ulimit -c 0 -s 8192; {command}"], binds)
        try:
            return subprocess.run(
                words, cwd=self.directory, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True,
                text=True, errors="replace", timeout=seconds, check=False,
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(words, 124, "", "timed out")

    def run(self, scenario: str, binds: Binds) -> subprocess.CompletedProcess[str]:
        """Run one scenario."""
        return self.shell(f"{self.language.run} {scenario}", binds, RUN_SECONDS)

    def inputs(self, stripped: bool) -> Binds:
        """The files to rewrite."""
        if not stripped:
            return {file: file for file in self.files}
        binds = {file: self.directory / f"{file.name}.{digest(file)}.stripped" for file in self.files}
        for file, copy in binds.items():
            if not copy.exists():
                subprocess.run(["strip", "-o", copy, file], check=True)
        return binds


class Trial:
    """One set of inputs under one build of afterlink. Its directory has the outputs, and what each run printed."""

    def __init__(self, afterlink: Path, program: Program, stripped: bool) -> None:
        """Choose a directory by everything that the results depend on."""
        self.afterlink, self.program, self.language = afterlink, program, program.language
        self.inputs = program.inputs(stripped)
        self.name = self.language.name + ("-symbols" if self.language.strip and not stripped else "")
        key = digest(Path(__file__), *self.inputs.values(), salt=f"{self.language} {program.directory}")
        self.directory = afterlink.with_name(f"{self.name}.{key}")
        self.problems: list[str] = []
        self.refused: set[Path] = set()
        self.moved = dict.fromkeys(VARIANTS, 0)

    def record(self, variant: str, scenario: str, binds: Binds) -> str:
        """Run a scenario, and keep what it did for `diff`."""
        ended = self.program.run(scenario, binds)
        result = re.sub(self.language.ignore, "", comparable(ended, scenario))
        saved = self.directory / f"{scenario}.{variant}.txt"
        saved.write_text(result)
        if variant == "input" and (not ended.stdout or (ended.returncode != 0 and scenario not in MAY_BE_FATAL)):
            raise Failure(f"the input fails; see {saved}")
        return result

    def rewrite(self, variant: str) -> Binds:
        """Rewrite each file. The input stands in for one that is refused."""
        binds = dict(self.inputs)
        for original, file in self.inputs.items():
            if original in self.refused:
                continue
            output = self.directory / f"{original.name}.{variant}"
            profile = self.directory / f"{original.name}.profile"
            step = {"instrumented": "instrument", "tuned": "optimize", "shuffled": "stress"}[variant]
            command = [str(self.afterlink), step, str(file), "--json", "--output", str(output)]
            command += [] if step == "stress" else ["--profile", str(profile)]
            ended = subprocess.run(command, capture_output=True, text=True, check=False)
            if ended.returncode != 0:
                self.refused.add(original)
                if not self.language.refusal or self.language.refusal not in ended.stderr:
                    self.problems.append(f"`{step}` fails on {file}: {ended.stderr.strip()}")
                continue
            output.with_name(f"{output.name}.json").write_text(ended.stdout)
            report = json.loads(ended.stdout)
            if report["checker_rejections"]:
                self.problems.append(f"the checker refused {report['checker_rejections']} functions of {output}")
            # This also shows that the copy was loaded: without counts, `optimize` has nothing to move.
            if report["functions_moved"] == 0:
                self.problems.append(f"no function moved in {output}")
            self.moved[variant] += report["functions_moved"]
            binds[original] = output
        return binds

    def compare(self) -> list[object]:
        """Run every scenario on every variant, and return a row of the table."""
        scenarios = self.language.scenarios
        expected = {scenario: self.record("input", scenario, self.inputs) for scenario in scenarios}
        variants = {"instrumented": self.rewrite("instrumented")}
        self.program.run(TRAINING, variants["instrumented"])
        # Tuning comes before any error path can add to the profile.
        variants |= {variant: self.rewrite(variant) for variant in ["tuned", "shuffled"]}
        row: list[object] = [self.name, len(scenarios), self.moved["tuned"], self.moved["shuffled"], len(self.refused)]
        for variant, binds in variants.items():
            tried = scenarios if binds != self.inputs else []
            wrong = [scenario for scenario in tried if self.record(variant, scenario, binds) != expected[scenario]]
            if wrong:
                self.problems.append(f"{variant} differs in {', '.join(wrong)}; see {self.directory}")
            row.append(len(wrong))
        return row

    def outcome(self) -> tuple[list[object], list[str]]:
        """A row of the table, and all that went wrong."""
        saved = self.directory / "outcome.json"
        if saved.exists():
            return json.loads(saved.read_text()), []
        note(f"running {self.name}")
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        row = self.compare()
        if not self.problems:
            # The rewritten files of all languages take gigabytes. A failure keeps them, and is tried again.
            shutil.rmtree(self.directory)
            self.directory.mkdir()
            saved.write_text(json.dumps(row))
        return row, [f"{self.name}: {problem}" for problem in self.problems]


def main() -> int:
    """Test the languages that the command line names."""
    parser = work_parser(__doc__, Path(tempfile.gettempdir()) / f"afterlink-languages-{os.geteuid()}", writes=True)
    parser.add_argument("names", nargs="*", metavar="LANGUAGE", help="from programs/languages.toml (default: all)")
    options = parser.parse_args()
    refuse_partial_write(parser, options, "names")
    tables = tomllib.loads((PROGRAMS / "languages.toml").read_text())
    if not set(options.names) <= set(tables):
        parser.error(f"choose languages from {', '.join(tables)}")
    work = options.work.resolve()
    (work / "home").mkdir(parents=True, exist_ok=True)
    if work.stat().st_uid != os.geteuid():
        parser.error(f"{work} belongs to another user; choose another with --work")
    afterlink = snapshot(options)

    rows, problems = [], []
    for name in options.names or tables:
        language = Language(name, **{"folder": name} | tables[name])
        try:
            program = Program(language, work)
            for stripped in [True, False] if language.symbols else [language.strip]:
                row, found = Trial(afterlink, program, stripped).outcome()
                rows.append(row)
                problems += found
        except (Failure, OSError, subprocess.CalledProcessError) as error:
            problems.append(f"{name} was not tested: {error}")
    header = ["Language", "Scenarios", "Functions tuned", "Functions shuffled", "Files refused"]
    with figures("docs/safety.md", "languages", options.write and not problems):
        print_table([*header, *[f"Differ when {variant}" for variant in VARIANTS]], rows)
    for problem in problems:
        print(f"- {problem}")
    return 1 if problems else 0
