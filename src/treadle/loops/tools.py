"""`report` and `note`. What each stores commits with its result, so a crash cannot double it."""

import time
from typing import Annotated, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.text import one_line
from treadle.loops import FiringContext, findings, tables
from treadle.runtime.feature import ReportingTool
from treadle.runtime.session import Session
from treadle.store.database import Tx
from treadle.store.findings import Finding, latest, new_id
from treadle.tools.base import Context, Outcome
from treadle.tools.schema import Arguments

Args = TypeVar("Args")

MAX_NOTES_CHARS = 8000
MAX_KEY_CHARS = 200
MAX_FINDING_CHARS = 4000
MAX_FINDINGS_A_RUN = 50


class LoopTool(ReportingTool[Args]):
    def __init__(self, session: Session, firing: FiringContext) -> None:
        self._session, self._firing = session, firing

    def _loop(self, tx: Tx) -> str:
        return tables.loop_of_firing(tx, self._firing.id, self._firing.loop)

    def _fit(self, what: str, text: str, most: int) -> str:
        if len(text) > most:
            raise ToolError(f"Keep the {what} to {most:,} characters. Nothing was stored.")
        return self._session.environment.clean_text(text).replace("\0", "").strip()


class NoteArguments(Arguments):
    text: str


class NoteTool(LoopTool[NoteArguments]):
    name = "note"
    description = "Replace the notes that this loop's next run starts with."
    arguments = NoteArguments

    def summary(self, args: NoteArguments) -> str:
        return one_line(args.text)

    async def run(self, args: NoteArguments, intent: Intent, context: Context) -> Outcome:
        notes = self._fit("notes", args.text, MAX_NOTES_CHARS)
        return Outcome(
            "Saved.", also=lambda tx: tables.update_loop(tx, self._loop(tx), notes=notes)
        )


class ReportArguments(Arguments):
    key: Annotated[str, Meta(description="The same in every run, such as flaky:test_login")]
    text: str
    evidence: Annotated[
        str, Meta(description="Stable facts, no times. A change brings a dismissed finding back")
    ] = ""


class ReportTool(LoopTool[ReportArguments]):
    name = "report"
    description = "File a finding in the user's inbox."
    arguments = ReportArguments

    def summary(self, args: ReportArguments) -> str:
        return one_line(f"{args.key}: {args.text}")

    async def run(self, args: ReportArguments, intent: Intent, context: Context) -> Outcome:
        db, report = self._session.runtime.db, self._finding(args)
        filed = {each.key for each in await db.read(findings.of_firing, report.firing)}
        if len(filed | {report.key}) > MAX_FINDINGS_A_RUN:
            raise ToolError(f"A run files {MAX_FINDINGS_A_RUN} findings at most. Note the rest.")
        before = await db.read(lambda tx: latest(tx, self._loop(tx), report.key))
        fate = findings.fate(before, report)
        said = "Filed." if fate == "new" else "Updated the open finding."
        if before and fate == "known":
            reason = f" ({before.reason})" if before.reason and before.state != "claimed" else ""
            said = f"Not filed: it was {before.state}{reason}, and its evidence has not changed."
        return Outcome(
            said, also=lambda tx: findings.file(tx, replace(report, loop=self._loop(tx)))
        )

    def _finding(self, args: ReportArguments) -> Finding:
        firing, now = self._firing, time.time()
        key = " ".join(self._fit("key", args.key, MAX_KEY_CHARS).casefold().split())
        text = self._fit("text", args.text, MAX_FINDING_CHARS)
        if not (key and text):
            raise ToolError("A finding needs a key and a text. Nothing was stored.")
        return Finding(
            id=new_id(),
            kind="finding",
            loop=firing.loop,
            key=key,
            text=text,
            evidence=self._fit("evidence", args.evidence, MAX_FINDING_CHARS),
            cwd=self._session.state.settings.project,
            firing=firing.id,
            session=self._session.id,
            at=now,
            updated=now,
            state="held" if firing.verify else "open",
            checked="pending" if firing.verify else "",
        )
