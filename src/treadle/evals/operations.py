"""Lists evaluations, and says how each stands."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.events import Noted
from treadle.core.keys import Note
from treadle.evals.next_action import TOPICS, Progress, Slot
from treadle.evals.plan import PLAN
from treadle.evals.results import ACCEPTED, RUN, SKIPPED, EvalRun, Evaluation
from treadle.runtime.result import describe_result, result_of
from treadle.runtime.runtime import Runtime
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.events import select_events

T = TypeVar("T")
POLL_SECONDS = 1.0


async def list_evaluations(runtime: Runtime, limit: int = 50) -> list[Evaluation]:
    """Returns the evaluations of every project, the most recently active first."""

    def read(tx: Tx) -> list[Evaluation]:
        rows = sessions.roots(tx, limit=limit, kind=sessions.EVAL)
        return [evaluation_of(tx, row.id) for row in rows if PLAN.get(row.settings)]

    return await runtime.db.read(read)


async def describe_evaluation(runtime: Runtime, session: str) -> Evaluation:
    return await runtime.db.read(evaluation_of, session)


async def until_at_rest(runtime: Runtime, id: str) -> None:
    """Returns once an evaluation that others drive has ended, or is parked at a limit."""

    def is_at_rest(tx: Tx) -> bool:
        row = sessions.find(tx, id)
        # An answer that waits in the mailbox is about to carry it on.
        return row.finished or (row.status == "limit" and bool(result_of(tx, id).questions))

    while not await runtime.db.read(is_at_rest):
        await runtime.store_changed.wait(POLL_SECONDS)


def evaluation_of(tx: Tx, session: str) -> Evaluation:
    row = sessions.find(tx, session)
    if (plan := PLAN.get(row.settings)) is None:
        raise UsageError(f"session {row.id} is no evaluation", "`treadle eval --list` lists them.")
    result = describe_result(result_of(tx, row.id))
    usage = spend.total_under(tx, row.id)
    accepted, (runs, superseded) = _noted(tx, row.id, ACCEPTED), _runs(tx, row.id)
    return Evaluation(
        session=row.id,
        status=result.status,
        text=result.text,
        usage=usage if usage.tokens else replace(usage, cost_usd=0.0),
        questions=result.questions,
        project=row.settings.project,
        created=row.created,
        source=str(plan.source),
        variants=[each.name for each in plan.variants],
        repeats=plan.repeats,
        tasks=len(accepted),
        planned=len(accepted) * len(plan.variants) * plan.repeats,
        passed=sum(each.outcome == "passed" for each in runs),
        accepted=accepted,
        skipped=_noted(tx, row.id, SKIPPED),
        runs=runs,
        superseded=superseded,
    )


def progress_of(tx: Tx, id: str) -> Progress:
    progress = Progress()
    for record in select_events(tx, id, ["run_started"], [TOPICS]):
        progress.apply(record)
    return progress


def _runs(tx: Tx, id: str) -> tuple[list[EvalRun], list[EvalRun]]:
    """Returns the latest run of each slot, and the ended ones whose place another has taken."""
    latest: dict[Slot, EvalRun] = {}
    superseded = []
    for topic, run in _notes(tx, id, RUN):
        slot = Slot.parse(topic.removeprefix(RUN.about("").name))
        if (before := latest.get(slot)) and before.outcome != "running":
            superseded.append(before)
        latest[slot] = run
    # In the order of the plan, whichever copy was ready first.
    slots = sorted(latest, key=lambda slot: (slot.repeat, slot))
    return [_with_spend_so_far(tx, latest[slot]) for slot in slots], superseded


def _with_spend_so_far(tx: Tx, run: EvalRun) -> EvalRun:
    if run.outcome != "running":
        return run
    usage = spend.total_under(tx, run.session)
    return replace(run, cost_usd=usage.cost_usd, tokens=usage.tokens)


def _noted(tx: Tx, id: str, family: Note[T]) -> list[T]:
    """Reads the latest value of each note of a family."""
    return list(dict(_notes(tx, id, family)).values())


def _notes(tx: Tx, id: str, family: Note[T]) -> Iterator[tuple[str, T]]:
    """Yields the topic and value of each note of a family, and decodes no other event."""
    for record in select_events(tx, id, [], [family.about("").name]):
        event = record.event
        if isinstance(event, Noted) and (value := family.decode(event.value)) is not None:
            yield event.topic, value
