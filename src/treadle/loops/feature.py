"""The feature of a loop's run: its condition first, and at the end its checker and last command."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.keys import Note
from treadle.core.text import one_line
from treadle.goals.judge import judge
from treadle.loops import FIRING, FiringContext, briefing, commands, findings, queue
from treadle.loops.cleanup import WorktreeCleanup
from treadle.loops.definition import publishes, session_name, with_this_python
from treadle.loops.tools import NoteTool, ReportTool, store_deferred
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import sessions
from treadle.store.findings import Check, Finding
from treadle.tools.base import Tool
from treadle.worktrees.feature import worktree_of


class AfterwardsJob(Value, frozen=True, omit_defaults=True):
    """The job that runs a loop's `--afterwards` command."""

    firing: str
    key: str
    home: str
    done: bool = False


# The notes' values name their firing, since one conversation can hold many.
MET = Note[str]("loop.met")
AFTER = Note[AfterwardsJob]("loop.after")
CHECKED = Note[None]("loop.checked")
SHOWN = ("id", "key", "text", "evidence", "checked")


class LoopRun(Feature):
    def __init__(self, session: Session, firing: FiringContext) -> None:
        super().__init__(session)
        self._firing = firing

    def tools(self) -> Sequence[Tool[Any]]:
        return [ReportTool(self.session, self._firing), NoteTool(self.session, self._firing)]

    def prompt(self) -> str:
        return briefing.template("feature")

    async def take_turn(self) -> bool:
        session, firing, state = self.session, self._firing, self.session.state
        await store_deferred(session, firing)
        if not firing.condition or MET.get(state) == firing.id:
            return False
        asked = "" if state.run.request_at is None else state.history[state.run.request_at].text
        task = briefing.template("condition").format(
            condition=firing.condition, context=briefing.as_data("The task and its inputs", asked)
        )
        verdict = await judge(session, session.cwd, task, f"condition.{firing.id[:8]}")
        if verdict.passed:
            seen = briefing.as_data("The loop's condition holds. What was seen", verdict.findings)
            met = MET.event(firing.id, "the condition holds")
            await session.commit(met, ev.Message(seen, source="runtime"))
        elif verdict.outcome == "rejected":
            text = session.environment.clean_text(
                f"the condition does not hold: {verdict.findings}"
            )
            await session.commit(
                ev.Closing("stopped", text),
                also=lambda tx: queue.end_firing(tx, firing.id, "quiet", text, time.time()),
            )
        else:
            text = f"the condition could not be examined: {verdict.findings}"
            await session.commit(ev.Closing("failed", text))
        return True

    async def before_ending(self) -> Sequence[ev.Event]:
        await store_deferred(self.session, self._firing)
        for finding in await self._findings():
            if finding.checked == "pending":
                await self._verify(finding)
        return await self._run_after(self._firing.afterwards) if self._firing.afterwards else ()

    async def _findings(self) -> list[Finding]:
        found = await self.session.runtime.db.read(findings.of_firing, self._firing.id)
        return [each for each in found if each.state in ("held", "open")]

    async def _verify(self, finding: Finding) -> None:
        session = self.session
        task = briefing.template("verify").format(finding=briefing.described(finding))
        # A finding that is reported again gets a checker of its own.
        name = f"verify.{finding.id}.{int(finding.updated * 1000):x}"
        verdict = await judge(session, session.cwd, task, name)
        dropped = verdict.outcome == "rejected"
        checked: Check = "verified" if verdict.passed else "" if dropped else "unverified"
        record = partial(
            findings.record_check,
            id=finding.id,
            state="dropped" if dropped else "open",
            checked=checked,
            reason=session.environment.clean_text(verdict.findings),
        )
        said = f"{finding.key}: {checked or 'dropped'}"
        await session.commit(CHECKED.event(None, said), also=record)

    async def _run_after(self, command: str) -> Sequence[ev.Event]:
        session, firing, job_client = self.session, self._firing, self.session.runtime.job_client
        job = AFTER.get(session.state)
        if not job or job.firing != firing.id:
            # A store that was restored from an older copy finds the same job again.
            key = f"after-{firing.id}"
            job_client.job(key).reserve()
            job = AfterwardsJob(firing.id, key, job_client.home)
            await session.commit(AFTER.event(job, f"running: {one_line(command)}"))
        if job.done:
            return ()
        answer = session.state.run.answer
        for feature in session.feature_set.features:
            answer = feature.final_answer(answer)
        payload = {
            "loop": firing.loop,
            "firing": firing.id,
            "session": session.id,
            "project": session.state.settings.project,
            "answer": answer,
            "findings": [{k: getattr(each, k) for k in SHOWN} for each in await self._findings()],
        }
        # In the worktree, PATH and PYTHONPATH lead to programs that the model could have written.
        cwd = Path(session.state.settings.project) if publishes(firing) else session.cwd
        wanted = commands.LoopCommand(with_this_python(command), cwd, payload)
        result = await commands.run_once(job_client, session.environment, job.key, job.home, wanted)
        done = AFTER.event(replace(job, done=True), f"`{one_line(command)}`: {result}")
        if result.outcome == "yes":
            return [done]
        return [done, ev.Closing("failed", f"the command after the run failed: {result}")]

    async def at_ending(self, status: ev.Ending) -> None:
        await store_deferred(self.session, self._firing)
        job, job_client = AFTER.get(self.session.state), self.session.runtime.job_client
        if job and not job.done and job.home == job_client.home:
            await job_client.job(job.key).stop()


class LoopAttempt(Feature):
    """Gives an attempt the loop's tools. The condition and all that follows are its session's."""

    _firing: FiringContext | None = None

    async def open(self) -> None:
        parent = await self.session.runtime.db.read(sessions.find, self.session.row.parent or "")
        self._firing = FIRING.get(parent.settings)

    def tools(self) -> Sequence[Tool[Any]]:
        session, firing = self.session, self._firing
        return [ReportTool(session, firing), NoteTool(session, firing)] if firing else []

    def prompt(self) -> str:
        return briefing.template("feature") if self._firing else ""


def features(session: Session) -> list[Feature]:
    firing = FIRING.get(session.state.settings)
    assert firing
    worktree = worktree_of(session.runtime.home, session.row)
    # A conversation that the loop only visits keeps one worktree for all of its runs.
    if worktree is None or session.id != session_name(firing.loop, firing.id):
        return [LoopRun(session, firing)]
    return [
        WorktreeCleanup(session, worktree, publishes=publishes(firing)),
        LoopRun(session, firing),
    ]
