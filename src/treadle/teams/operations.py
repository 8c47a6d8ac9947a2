"""A team's task, for every front end: starting one, how it stands, its room, and pausing it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import asdict

from treadle.core.content import Usage, Value
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.events import Message, Question, Status
from treadle.core.grant import RunSettings
from treadle.core.mail import Change, Say
from treadle.core.next_action import PAUSED
from treadle.kernel import INPUT
from treadle.runtime import budget
from treadle.runtime.driver import Driver
from treadle.runtime.lifecycle import Draft
from treadle.runtime.result import QuestionInfo, describe_question
from treadle.runtime.runtime import Runtime
from treadle.sessions import steer
from treadle.sessions.caller import CallerResources
from treadle.sessions.queries import SessionInfo, describe_session
from treadle.sessions.start import begin, draft
from treadle.settings.options import PLAN, SCHEMA, Options
from treadle.settings.validation import suggestion
from treadle.store import mailbox, questions, sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import AWAITING_PROVIDER, SessionRow, shown_status
from treadle.teams import APPROVE_PLAN, SEATS, WORKERS, events, members, tables
from treadle.teams.plans import PlanStep
from treadle.teams.task import ACTIVE, PlanStepProgress, Task, load
from treadle.workspace.git import checkout_of
from treadle.worktrees import WORKTREE
from treadle.worktrees.feature import worktree_for

MAX_WORKERS = 64
NOT_FOR_TEAMS = (INPUT, SCHEMA)


class MemberInfo(Value, frozen=True):
    role: str
    session: str
    status: Status
    model: str
    usage: Usage


class PlanStepInfo(PlanStep, frozen=True, kw_only=True):
    state: str
    waits_for: list[str]
    attempts: int
    summary: str
    feedback: str
    files: list[str]
    seats: list[MemberInfo]
    tokens: int
    cost_usd: float | None
    # It was under way when the task failed, was paused or was held up, and goes on with the task.
    halted: bool
    # It goes on by itself when its provider is back.
    awaits_provider: bool
    # What the user can decide on it, and the decision that the task has yet to take.
    actions: list[str]
    decided: str | None
    # It changes whenever the step does. Retrying and skipping take it as `expect`.
    version: str
    # What its worker last handed in, and the commit that this started from.
    commit: str
    base: str

    @property
    def shown_state(self) -> str:
        if self.awaits_provider:
            return AWAITING_PROVIDER
        return "halted" if self.halted else self.state


class TeamInfo(SessionInfo, frozen=True):
    """A team's task. Each of its plan steps follows those that it waits for."""

    goal: str
    branch: str
    workers: int
    paused: bool
    planner: MemberInfo | None
    steps: list[PlanStepInfo]
    verified: bool | None
    questions: list[QuestionInfo]
    text: str
    usage: Usage
    # Nobody will carry it on until it is resumed.
    resumable: bool
    # The seats that the user can post to.
    listening: list[str]

    @property
    def shown_status(self) -> str:
        return "paused" if self.paused else shown_status(self.status, self.obstacle)


async def start(
    runtime: Runtime,
    goal: str | Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: Options,
    caller: CallerResources,
    *,
    workers: int | None = None,
    approve_plan: bool = False,
    by_seat: dict[str, dict[str, Any]] | None = None,
    images: Sequence[bytes] = (),
) -> Driver:
    """Starts a team's task. A finished one that `session` names takes the goal as an addition."""
    run = await draft(runtime, goal, session, cwd, options, caller, images)
    # A role's settings are read from text, as in its file.
    texts = {seat: {k: str(v) for k, v in own.items()} for seat, own in (by_seat or {}).items()}
    task = await as_task(runtime, run, workers, approve_plan, texts)
    return await begin(runtime, task)


async def as_task(
    runtime: Runtime,
    run: Draft,
    workers: int | None = None,
    approve_plan: bool = False,
    by_seat: dict[str, dict[str, str]] | None = None,
) -> Draft:
    """Returns the same run as a team's task, or raises `UsageError` if it cannot be one."""
    before, settings = run.before, run.settings
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"a team has from 1 to {MAX_WORKERS} workers, not {workers}")
    if unknown := (by_seat or {}).keys() - set(roles := get_args(members.Role)):
        raise UsageError(f"a team has no seat {min(unknown)!r}", suggestion(min(unknown), roles))
    if before and before.kind != sessions.TEAM:
        raise UsageError(f"session {before.id} is not a team's task", "Choose another name.")
    if checkout_of(Path(run.settings.cwd)) is None:
        raise UsageError(
            f"a team needs a git repository, and {run.settings.cwd} is in none",
            "Run `git init` there, and make a first commit.",
        )
    if refused := [option.name for option in NOT_FOR_TEAMS if option.get(settings) is not None]:
        raise UsageError(f"a team does not take --{refused[0]}", "Leave it out.")
    settings = SEATS.set(WORKERS.set(settings, workers), by_seat or SEATS.get(settings))
    task = run._replace(kind=sessions.TEAM, settings=for_task(settings, approve_plan))
    await _check_seats(runtime.home, task)
    return task


def for_task(settings: RunSettings, approve_plan: bool = False) -> RunSettings:
    """Returns the settings as a task's: it has a worktree, and plan mode approves its plan."""
    settings = APPROVE_PLAN.set(settings, approve_plan or PLAN.get(settings) or None)
    return WORKTREE.set(PLAN.set(settings, None), True)


async def _check_seats(home: Path, task: Draft) -> None:
    for role in get_args(members.Role):
        advice = ""
        try:
            settings = members.seat_settings(home, task.settings, role)
            if not task.on_fleet:
                advice = f"A role named {role} can give that seat another model."
                await budget.check_model(task.environment, settings)
        except UsageError as error:
            hint = f"{error.hint} {advice}".strip()
            raise UsageError(f"the {role} cannot work: {error.message}", hint) from None


async def recent_tasks(runtime: Runtime, limit: int) -> list[SessionRow]:
    """Lists teams' tasks, the most recently active first."""
    return await runtime.db.read(lambda tx: sessions.roots(tx, limit=limit, kind=sessions.TEAM))


async def describe_task(runtime: Runtime, session: str) -> TeamInfo:
    """Describes a task with its plan."""

    def read(tx: Tx) -> TeamInfo:
        row = task_row(tx, session)
        task, seats = load(tx, row.id), members.seats_of(tx, row.id)
        asked = [each.question for each in questions.open_under(tx, row.id)]
        planner = seats.get(members.PLANNER)
        return TeamInfo(
            **asdict(describe_session(row)),
            goal=next(iter(task.requests), ""),
            branch=worktree_for(runtime.home, row.id).branch,
            workers=task.workers,
            paused=is_paused(asked),
            planner=_member_info(tx, planner, "planner") if planner else None,
            steps=[step_info(tx, row, seats, task, each) for each in task.steps.values()],
            verified=task.verified.passed if task.verified else None,
            questions=[describe_question(question) for question in asked],
            text=row.text,
            usage=spend.total_under(tx, row.id),
            resumable=_needs_resume(tx, row, asked),
            listening=members.listening_seats(tx, row.id),
        )

    return await runtime.db.read(read)


def is_paused(asked: Iterable[Question]) -> bool:
    """Whether a task with these open questions is paused."""
    return any(question.limit == PAUSED for question in asked)


def _needs_resume(tx: Tx, row: SessionRow, asked: list[Question]) -> bool:
    if is_paused(asked):
        return True
    if row.held or row.fleet:
        return row.resumable
    if row.finished:
        return row.resumable or (not row.detached and bool(decisions_in_mail(tx, row.id)))
    left = row.status in ("waiting", "limit") and not (row.detached or asked)
    return left or row.status == "interrupted" or bool(row.obstacle)


def decisions_in_mail(tx: Tx, task: str) -> dict[str, str]:
    """Returns, by step, what the user has decided and the task has not yet taken."""
    said = (item.body for item in mailbox.pending(tx, task) if isinstance(item.body, Say))
    orders = (events.decision_in(note) for say in said for note in say.notes)
    return {order.step: order.action for order in orders if order}


async def list_posts(runtime: Runtime, task: str) -> list[tables.Post]:
    """Lists what the seats have posted, oldest first."""
    return await runtime.db.read(lambda tx: tables.posts_of(tx, sessions.find(tx, task).root))


async def planner_conversation(runtime: Runtime, task: str) -> tuple[list[str], str]:
    """Gives what the user has told the planner since the goal, and the planner's latest words."""
    state = await runtime.db.read(load, task)
    return list(state.requests[1:]), state.said


async def pause(runtime: Runtime, session: str) -> None:
    """Parks a task, and waits for that. Commands that run go on, and `resume` collects them."""
    row = await runtime.db.read(task_row, session)
    if row.finished:
        raise UsageError(f"task {row.id} has ended ({row.status}), so there is nothing to pause")

    def ask(tx: Tx) -> None:
        tables.stand_aside(tx, row.id)
        mailbox.post(tx, row.id, Change(options={PAUSED: True}))

    if row.status != "limit":
        await runtime.db.write(ask)
    while not (row.finished or row.status == "limit"):
        # If no runner holds it, this one does the work.
        with suppress(SessionBusy):
            driver = await runtime.adopt(row.id, steer.environment_of(runtime, row))
            if driver and driver.error:
                raise driver.error
        await runtime.store_changed.wait(steer.HOLDER_SECONDS)
        row = await runtime.db.read(sessions.find, row.id)
    # While it parked, it counted as under way.
    await runtime.db.write(tables.admit)


def task_row(tx: Tx, session: str) -> SessionRow:
    row = sessions.find(tx, session)
    if row.kind != sessions.TEAM:
        raise UsageError(f"session {row.id} is not a team's task", f"See `treadle show {row.id}`.")
    return row


def step_info(
    tx: Tx, row: SessionRow, seats: dict[str, SessionRow], task: Task, each: PlanStepProgress
) -> PlanStepInfo:
    id = each.step.id
    names = {members.worker_of(id): "worker"}
    names |= {members.reviewer_of(id, n + 1): "reviewer" for n in range(each.attempts)}
    taken = [_member_info(tx, seats[name], role) for name, role in names.items() if name in seats]
    usages = [seat.usage for seat in taken if seat.usage.input_tokens]
    costs = [usage.cost_usd for usage in usages]
    goes_on = row.status == "running" or (row.status == "waiting" and not row.obstacle)
    is_under_way = each.stage in ACTIVE and not each.question
    # While the task still runs, other steps' providers may be answering.
    at_work = [seats[name] for name in names if name in seats] if goes_on else [row]
    decided = decisions_in_mail(tx, row.id).get(id) if each.actions else None
    return PlanStepInfo(
        **asdict(each.step),
        state="asking" if each.question and each.stage in ACTIVE else each.stage,
        waits_for=task.waits_for(each.step),
        attempts=each.attempts,
        summary=each.summary,
        feedback=each.feedback,
        files=list(each.files),
        seats=taken,
        tokens=sum(usage.input_tokens + usage.output_tokens for usage in usages),
        cost_usd=sum(filter(None, costs), 0.0) if costs and None not in costs else None,
        halted=is_under_way and not goes_on,
        awaits_provider=is_under_way
        and any(it.shown_status == AWAITING_PROVIDER for it in at_work),
        actions=[] if decided else each.actions,
        decided=decided,
        version=each.version,
        commit=each.commit,
        base=each.base,
    )


def _member_info(tx: Tx, row: SessionRow, role: str) -> MemberInfo:
    return MemberInfo(role, row.id, row.status, row.settings.model, spend.total_under(tx, row.id))
