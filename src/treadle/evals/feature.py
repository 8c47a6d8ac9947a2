"""The feature of an evaluation's own session, which asks no model and touches no checkout."""

import asyncio
import itertools
from functools import partial

from msgspec.structs import replace

from treadle.clones import has_own_workspace
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.next_action import OUTAGE, QUESTION, open_jobs
from treadle.core.text import path_text
from treadle.evals import (
    candidates,
    members,
    outputs,
    placements,
    result_notes,
    submission,
    wording,
)
from treadle.evals import next_action as na
from treadle.evals.candidates import Candidates
from treadle.evals.isolation import copies
from treadle.evals.isolation.copies import CopyFailed, TaskCopy
from treadle.evals.next_action import Progress, Slot
from treadle.evals.operations import evaluation_of, progress_of
from treadle.evals.outcomes import score, unscored
from treadle.evals.placements import Order
from treadle.evals.plan import PLAN, TASK, EvalPlan
from treadle.evals.proofs import WITH_TOTALS, TaskProof, proof_of
from treadle.evals.results import AFRESH, NOTICE, RUN, SKIPPED, EvalRun
from treadle.evals.task import EvalTask
from treadle.goals import checks
from treadle.runtime import child_runs, jobs
from treadle.runtime.concurrency import Work
from treadle.runtime.feature import Feature
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sessions import children
from treadle.store import mailbox, sessions
from treadle.store.sessions import EVAL_PROOF, EVAL_RUN

PROOF, RUN_JOB = "proof", "run"
# How soon a placement whose machine is lost is noticed.
POLL_SECONDS = 1.0
# How many copies may await their removal, for each run that may be at work.
REMOVALS_PER_RUN = 2


class Evaluator(members.CopyMaker):
    """Takes the evaluation's turn: asks `next_action`, does that, and asks again."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        if (plan := PLAN.get(session.state.settings)) is None:
            raise UsageError(f"the record of evaluation {session.id} is damaged", "Start anew.")
        self._plan: EvalPlan = plan
        self._progress = Progress()
        # On the fleet, each of its children is a placement, which has the proof or the run.
        self._on_fleet = has_own_workspace(session.state.settings)
        # The copies that are being made. Each is named as its job's `call` will be.
        self._work = Work(session.changed)
        # Deleting a copy's dependencies can take longer than its run did, so nothing waits for it.
        self._removals = Work(session.changed)

    async def open(self) -> None:
        self._progress = await self.session.runtime.db.read(progress_of, self.session.id)

    def observe(self, record: ev.Record) -> None:
        self._progress.apply(record)

    async def take_turn(self) -> bool:
        session, run, plan = self.session, self.session.state.run, self._plan
        for variant in plan.variants:
            limited = variant.settings.with_limits(session.state.settings.grant.limits)
            await members.check_variant(session.environment, limited)
        source: Candidates = iter(())
        if not (self._progress.searched or self._progress.source_spent):
            seen = set(self._progress.candidates.values())
            source = await (
                submission.open_source(session, plan, seen)
                if self._on_fleet
                else candidates.open_source(Runtime.of(session), plan.source, plan.proof, seen)
            )
        try:
            while run.needs_reply and not run.closing:
                self._work.collect()
                self._removals.collect()
                if texts := self.texts():
                    await self.refuse(texts[0])
                elif job := self._ended_job():
                    await self._settle(job)
                else:
                    await self._do(self._next(), source)
        finally:
            await self._work.cancel()
            await self._removals.cancel()
            await session.settled()
        return True

    def _open_jobs(self) -> list[ev.JobStarted]:
        return [job.started for job in open_jobs(self.session.state).values()]

    def _next(self) -> na.Move:
        busy = {*self._work.tasks, *(job.call for job in self._open_jobs())}
        move = na.next_action(self._plan, self._progress, busy)
        backlog = 0 if isinstance(move, na.Finish) else REMOVALS_PER_RUN * self._plan.parallel
        return na.Wait() if len(self._removals.tasks) > backlog else move

    def _ended_job(self) -> ev.JobStarted | None:
        return next((job for job in self._open_jobs() if jobs.ending_of(self.session, job)), None)

    async def _do(self, move: na.Move, source: Candidates) -> None:
        match move:
            case na.TakeCandidate():
                await self._take_candidate(source)
            case na.Prove(number):
                self._work.begin(str(number), partial(self._begin_proof, number))
            case na.EndSearch(shortfall):
                await self._end_search(shortfall)
            case na.BeginRun(slot):
                self._work.begin(str(slot), partial(self._begin_run, slot))
            case na.Wait():
                await self._wait()
            case na.Finish():
                await self._finish()

    async def _take_candidate(self, source: Candidates) -> None:
        batch = await asyncio.to_thread(candidates.next_batch, source)
        notes = [
            TASK.about(str(number)).event(each)
            if isinstance(each, EvalTask)
            else SKIPPED.about(str(number)).event(each)
            for number, each in enumerate(batch, len(self._progress.candidates) + 1)
        ]
        await self.session.commit(*notes or [na.SOURCE_SPENT.event(True)])

    async def _end_search(self, shortfall: str) -> None:
        text = wording.search_result(self._plan, self._progress, shortfall)
        await self.session.commit(na.SEARCHED.event(True, text))

    def _task(self, number: int) -> EvalTask:
        task = TASK.about(str(number)).get(self.session.state)
        assert task
        return task

    def _new_child(self, name: str) -> str:
        """Returns an id that is the same after a crash, until the child has been started."""
        names = itertools.chain([name], (f"{name}-{again}" for again in itertools.count(2)))
        unused = next(each for each in names if each not in self.session.state.jobs)
        return f"{self.session.id}{sessions.CHILD_MARK}{unused}"

    async def _copy_for(self, child: str, number: int, own: RunSettings) -> RunSettings:
        """Makes a child's copy, and returns its settings there. Raises `CopyFailed`."""
        session, task = self.session, self._task(number)
        try:
            copy = await copies.prepare(session, task, child)
        except CopyFailed:
            await self._remove_copy(child)
            raise
        return members.child_settings(session.state.settings, own, copy, task, number)

    async def _remove_copy(self, child: str) -> None:
        copy = TaskCopy(self.session.runtime.home, child)
        await checks.forget(self.session, copy.setup_name)
        await asyncio.to_thread(copy.remove)

    async def _begin_proof(self, number: int) -> None:
        task, child = self._task(number), self._new_child(f"{PROOF}{number}")
        prompt = f"Prove the task {task.id}."
        if self._on_fleet:
            order = Order(number, EVAL_PROOF, self._plan.proof, prompt)
            return await placements.start(self.session, _job_of(child), str(number), order, prompt)
        try:
            settings = await self._copy_for(child, number, self._plan.proof)
        except CopyFailed as error:
            proof = TaskProof("unfit", error.message, unstarted=True)
            return await self.session.commit(
                *result_notes.of_proof(self._progress, number, task, proof)
            )
        await children.start(
            self.session, _job_of(child), str(number), prompt, settings, EVAL_PROOF
        )
        return None

    async def _begin_run(self, slot: Slot) -> None:
        session, task, variant = (
            self.session,
            self._task(slot.task),
            self._plan.variants[slot.variant],
        )
        child = self._new_child(f"{RUN_JOB}{slot.task}.{slot.variant + 1}.{slot.repeat}")
        run = EvalRun(
            task=task.id, variant=variant.name, repeat=slot.repeat, session=child, outcome="running"
        )
        title = f"{task.id}, by {variant.name}"
        if self._on_fleet:
            await session.commit(RUN.about(str(slot)).event(run))
            order = Order(slot.task, EVAL_RUN, variant.settings)
            return await placements.start(session, _job_of(child), str(slot), order, title)
        try:
            settings = await self._copy_for(child, slot.task, variant.settings)
        except CopyFailed as error:
            run = replace(run, session=session.id, outcome="error", reason=error.message)
            return await session.commit(*result_notes.of_run(self._plan, self._progress, slot, run))
        # With no job after it, as a crash here leaves it, this says that the run is still due.
        await session.commit(RUN.about(str(slot)).event(run))
        await children.start(
            session, _job_of(child), str(slot), task.prompt, settings, EVAL_RUN, title=title
        )
        return None

    async def _settle(self, job: ev.JobStarted) -> None:
        """Records what a child found in the commit that ends its job, and has its copy removed."""
        session, child = self.session, child_runs.session_of(job)
        done = jobs.ending_of(session, job)
        assert done
        if job.id.startswith(PROOF):
            outcome, notes = await self._judge_proof(int(job.call), child)
        else:
            outcome, notes = await self._score(Slot.parse(job.call))
        mail = [item for item in session.mail if item.body == done]
        await session.commit(
            ev.JobEnded(job.id, outcome), *notes, also=partial(mailbox.take, mail=mail)
        )
        if not self._on_fleet:
            self._removals.begin(child, partial(self._remove_copy, child))

    async def _mishap(self, child: str, call: str) -> placements.Mishap | None:
        """Returns why a placement left nothing to go by, if that is so."""
        if not self._on_fleet:
            return None
        session = self.session
        is_lost = bool(placements.LOST.about(_job_of(child)).get(session.state))
        mishap = await session.runtime.db.read(placements.mishap_of, child, is_lost)
        tries = sum(job.started.call == call for job in session.state.jobs.values())
        return mishap._replace(reason=mishap.after(tries)) if mishap else None

    async def _judge_proof(self, number: int, child: str) -> tuple[str, list[ev.Event]]:
        task, mishap = self._task(number), await self._mishap(child, str(number))
        if mishap and mishap.may_pass:
            # That says nothing of the task, so it is not skipped.
            said = f"the proof of {task.id} met an error: {mishap.reason}"
            goes_on = said.endswith(AFRESH)
            return "error", [NOTICE.event(None, said) if goes_on else na.HALTED.event(said)]
        if mishap:
            proof = TaskProof("unfit", mishap.reason, unstarted=True)
        else:
            sealed = placements.sealed_in(child) if self._on_fleet else child
            proof = await self.session.runtime.db.read(proof_of, sealed)
        notes = result_notes.of_proof(self._progress, number, task, proof)
        if proof.with_totals:
            notes.append(WITH_TOTALS.about(str(number)).event(proof.with_totals))
        return proof.outcome, notes

    async def _score(self, slot: Slot) -> tuple[str, list[ev.Event]]:
        session, begun = self.session, self._progress.runs[slot]
        if mishap := await self._mishap(begun.session, str(slot)):
            run = await session.runtime.db.read(unscored, begun, mishap.reason)
            return run.outcome, result_notes.of_run(self._plan, self._progress, slot, run)
        if self._on_fleet:
            begun = replace(begun, session=placements.sealed_in(begun.session))
        with_totals = WITH_TOTALS.about(str(slot.task)).get(session.state) or ()
        run, verdict = await session.runtime.db.read(score, begun, with_totals)
        return run.outcome, result_notes.of_run(
            self._plan, self._progress, slot, run, halts=verdict.halts
        )

    def _is_idle(self) -> bool:
        is_halted = self._work.failed or self.session.state.run.closing
        has_news = is_halted or self.texts() or self._ended_job()
        return not has_news and isinstance(self._next(), na.Wait)

    async def _wait(self) -> None:
        session = self.session
        with session.idle(self._blocker):
            while self._is_idle():
                await self.await_change(POLL_SECONDS if self._on_fleet else None)
                if self._on_fleet:
                    await self._stop_stranded()

    async def _stop_stranded(self) -> None:
        """Ends the placements whose copies are out of reach. Any worker can act on a stop."""
        session, ids = self.session, list(map(child_runs.session_of, self._open_jobs()))
        for id in await session.runtime.db.read(placements.stranded, ids):
            if not (note := placements.LOST.about(_job_of(id))).get(session.state):
                await session.commit(note.event(True), also=partial(child_runs.post_stop, top=id))

    def _blocker(self) -> str | None:
        """Returns the limit or the outage that holds up every child. No question does for long."""
        reasons = [self.session.stuck_jobs.get(job.id) for job in self._open_jobs()]
        is_at_work = self._work.tasks or self._removals.tasks or not self._is_idle()
        if is_at_work or not (reasons and all(reasons)) or QUESTION in reasons:
            return None
        return next((each for each in reasons if each != OUTAGE), OUTAGE)

    async def _finish(self) -> None:
        session, plan, progress = self.session, self._plan, self._progress
        # A file that cannot be written fails the evaluation, and a resume tries only that again.
        await self._write_files()
        if not (progress.accepted or progress.halted):
            await session.commit(ev.Closing("failed", wording.no_tasks(plan, progress)))
        elif fault := result_notes.fault_of(progress):
            await session.commit(
                ev.Closing("failed", f"{fault}\n  {wording.RETRY}", resumable=True)
            )
        else:
            found = await session.runtime.db.read(evaluation_of, session.id)
            await session.commit(ev.Concluded(wording.headline(found)))

    async def at_ending(self, status: ev.Ending) -> None:
        """Scores the runs that a stop has ended or overtaken, and removes the copies."""
        session, state = self.session, self.session.state
        for slot, run in list(self._progress.runs.items()):
            job = state.jobs.get(_job_of(run.session))
            if run.outcome == "running" and job and job.outcome:
                await session.commit(*(await self._score(slot))[1])
        # Those that have been spared go on at a resume.
        if not state.open_jobs:
            await checks.forget(session)
            await asyncio.to_thread(copies.remove_all, session.runtime.home, session.id)
        if status == "stopped":
            await self._write_files()

    async def _write_files(self) -> None:
        session, plan = self.session, self._plan
        # With no task there is nothing to put in the place of a file that is there.
        if self._progress.accepted:
            for path in await outputs.write(
                session.runtime, session.id, plan.predictions, plan.saved_tasks
            ):
                await session.commit(NOTICE.event(None, f"wrote {path_text(str(path))}"))


def features(session: Session) -> Feature:
    return placements.Placement(session) if session.row.parent else Evaluator(session)


def _job_of(child: str) -> str:
    return child.rpartition(sessions.CHILD_MARK)[2]
