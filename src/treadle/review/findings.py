"""`submit_review`, which takes only findings that point at a real line, and their text."""

import asyncio
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, get_args

from msgspec import Meta

from treadle.core import events as ev
from treadle.core.errors import ToolError
from treadle.core.text import counted, plain
from treadle.review import SUBMITTED, ReviewFinding, Severity, Subject, Submitted
from treadle.review.patch import path_line
from treadle.runtime.feature import ReportingTool
from treadle.tools.base import Context, Outcome
from treadle.tools.schema import Arguments
from treadle.workspace.git import Git, open_checkout

MAX_FINDINGS = 100
MAX_TEXT_CHARS = 4000
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_CHARS)]


class FindingArguments(Arguments):
    file: Annotated[str, Meta(description="Its path from the top of the repository")]
    line: Annotated[int, Meta(ge=1, description="In the new file, or in a deleted one")]
    severity: Severity
    text: Text


class SubmitArguments(Arguments):
    summary: Text
    findings: Annotated[list[FindingArguments], Meta(max_length=MAX_FINDINGS)]


class SubmitReview(ReportingTool[SubmitArguments]):
    name = "submit_review"
    description = "Give your summary and all your findings, or none. It ends the review."
    arguments = SubmitArguments

    def __init__(self, subject: Subject, top: Path, clean: Callable[[str], str]) -> None:
        self._subject, self._top, self._clean = subject, top, clean

    def summary(self, args: SubmitArguments) -> str:
        return counted(len(args.findings), "finding")

    async def run(self, args: SubmitArguments, intent: ev.Intent, context: Context) -> Outcome:
        if len(context.state.calls) > 1:
            raise ToolError("Nothing was recorded. Read the other results, and call this alone.")
        findings = await asyncio.to_thread(self._validated, args.findings, context.cwd)
        submitted = Submitted(self._clean(args.summary.strip()), findings)
        ending = ev.Concluded(render(submitted, self._subject.left_out))
        return Outcome("Recorded.", events=(SUBMITTED.event(submitted), ending))

    def _validated(self, given: list[FindingArguments], cwd: Path) -> tuple[ReviewFinding, ...]:
        git, findings, faults = open_checkout(self._top), [], []
        for number, each in enumerate(given, 1):
            file, lines = self._locate(git, cwd, each.file)
            if not lines:
                faults.append(f"{number}: {each.file!r} is no file of the tree under review")
            elif each.line > lines:
                faults.append(f"{number}: {file} ends at line {lines}")
            elif not each.text.strip():
                faults.append(f"{number}: it has no text")
            text = self._clean(each.text.strip())
            findings.append(ReviewFinding(file, each.line, each.severity, text))
        if faults:
            said = "\n".join(f"Finding {fault}." for fault in faults)
            raise ToolError(f"{said}\nNothing was recorded. Submit the whole review again.")
        return tuple(sorted(dict.fromkeys(findings), key=_gravest_first))

    def _locate(self, git: Git, cwd: Path, name: str) -> tuple[str, int]:
        """Returns a file's path from the top and its number of lines, which is 0 if it is none."""
        for start in (self._top, cwd) if name and "\0" not in name else ():
            path = os.path.relpath(start / name, self._top)
            for tree in () if path.startswith("../") else (self._subject.new, self._subject.old):
                if lines := _count_lines(git, tree, path):
                    return path, lines
        return name, 0


def _count_lines(git: Git, tree: str, path: str) -> int:
    """Counts a file's lines. An empty file and a submodule have one, to point at."""
    for entry in git.fields("ls-tree", "-z", tree, "--", f":(literal){path}", ok=(0, 128)):
        about, _, listed = entry.partition("\t")
        _, kind, id = about.split()
        if listed == path and kind != "tree":
            content = git.run("cat-file", "blob", id).stdout if kind == "blob" else b""
            return content.count(b"\n") + (not content.endswith(b"\n"))
    return 0


def _gravest_first(finding: ReviewFinding) -> tuple[int, str, int]:
    return SEVERITIES.index(finding.severity), finding.file, finding.line


def render(submitted: Submitted, left_out: Mapping[str, str]) -> str:
    """Gives the review as text. A finding's first line has the form of a compiler's message."""
    parts = [plain(submitted.summary)]
    for each in submitted.findings:
        first, _, rest = plain(each.text).partition("\n")
        heading = f"{path_line(each.file)}:{each.line}: {each.severity}: {first}"
        parts.append(f"{heading}\n{textwrap.indent(rest, '  ')}".rstrip())
    parts.append(describe_left_out(left_out))
    counts = Counter(each.severity for each in submitted.findings)
    tally = ", ".join(f"{counts[each]} {each}" for each in SEVERITIES if counts[each])
    parts.append(f"{counted(counts.total(), 'finding')}: {tally}." if tally else "No findings.")
    return "\n\n".join(filter(None, parts))


def describe_left_out(left_out: Mapping[str, str]) -> str:
    return "\n".join(f"Not reviewed: {path_line(path)} ({why})" for path, why in left_out.items())
