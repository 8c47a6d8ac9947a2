"""A judge: a read-only child session that examines a directory and gives a verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import ToolError
from treadle.core.events import Concluded, Event, Intent, JobEnded, Message, Noted
from treadle.core.grant import Action, Ceiling, Limits, RunSettings
from treadle.core.history import shortened
from treadle.core.keys import Option
from treadle.core.text import one_line
from treadle.runtime import child_runs, jobs
from treadle.runtime.feature import DutyTool, Feature
from treadle.runtime.session import Session
from treadle.sessions import children
from treadle.store import log
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments

KIND = "judge"
VERDICT = "verdict"
REMINDED = "verdict.reminded"
# The option by which a pass, too, has to come with findings.
EVIDENCE = Option[bool]("evidence")
TOOLS = ("read", "grep", "find", "ls", "bash")
MAX_STEPS = 50
MAX_FINDINGS_CHARS = 8000
BESIDE_OTHERS = (
    "Recorded, but you gave it before you saw the results of this reply's other calls. "
    "If they change it, give it again. If not, end your turn."
)


class Judgement(Value, frozen=True):
    # "silent" ended without a verdict, and "broken" was stopped or could not go on.
    outcome: Literal["passed", "rejected", "silent", "broken"]
    # With no verdict, its last words or its error.
    findings: str = ""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


async def judge(
    session: Session, directory: Path, task: str, id: str, *, evidence: bool = True
) -> Judgement:
    """Has the child `id` judge once: a later call with that id waits for the same verdict.

    It spends from the session's budget, and is stopped when the session's run ends.
    """
    if id not in session.state.jobs:
        settings = settings_for(session.state.settings, directory, evidence)
        # As a service, its ending does not call for a reply from the session's own model.
        await children.start(session, id, id, task, settings, KIND, service=True)
    job = session.state.jobs[id]
    if job.outcome is None:
        done = await jobs.wait_for(session, job.started)
        assert done
        await session.commit(JobEnded(id, done.outcome))

    child = await session.runtime.db.read(log.load, child_runs.session_of(job.started))
    if given := child.notes.get(VERDICT):
        return msgspec.convert(given, Judgement)
    ending = child.run.ended
    assert ending
    said = shortened(ending.text or ending.status, MAX_FINDINGS_CHARS)
    return Judgement("silent" if ending.status == "completed" else "broken", said)


def settings_for(parent: RunSettings, directory: Path, evidence: bool) -> RunSettings:
    settings = children.inherited(parent).narrow(Ceiling("read-only", TOOLS, Limits(MAX_STEPS)))
    return EVIDENCE.set(replace(settings, cwd=str(directory)), evidence)


class VerdictArguments(Arguments):
    passed: bool
    findings: Annotated[
        str | list[str], Meta(description="The evidence: files, lines and output that you saw")
    ] = ""


class GiveVerdict(DutyTool[VerdictArguments]):
    name = "verdict"
    description = "Give your verdict, once you have examined the work. It ends your turn."
    arguments = VerdictArguments

    async def plan(self, args: VerdictArguments, context: Context) -> Action:
        return Action(self.name, "passed" if args.passed else "not passed", read_only=True)

    async def run(self, args: VerdictArguments, intent: Intent, context: Context) -> Outcome:
        listed = [args.findings] if isinstance(args.findings, str) else args.findings
        findings = shortened("\n".join(listed).strip(), MAX_FINDINGS_CHARS)
        if not findings and EVIDENCE.get(context.state.settings):
            raise ToolError("A verdict needs evidence. Give it again, with your findings.")
        given = Judgement("passed" if args.passed else "rejected", findings)
        said = f"{given.outcome}: {one_line(findings, 300)}".removesuffix(": ")
        note = Noted(VERDICT, msgspec.to_builtins(given), said)
        if len(context.state.calls) > 1:
            return Outcome(BESIDE_OTHERS, events=(note,))
        return Outcome("Recorded.", events=(note, Concluded(said)))


class Judging(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        return [GiveVerdict()]

    def prompt(self) -> str:
        return Path(__file__).with_suffix(".md").read_text().strip()

    async def before_ending(self) -> Sequence[Event]:
        state = self.session.state
        out_of_steps = state.run.steps >= state.settings.grant.limits.steps
        if VERDICT in state.notes or REMINDED in state.notes or out_of_steps:
            return ()
        reminder = "Only the verdict tool counts. Call it now, with your findings."
        return [Noted(REMINDED, True), Message(reminder, source="runtime")]


def features(session: Session) -> list[Feature]:
    return [Judging(session)]
