"""What an evaluation is asked to do, and what it asks of each of its children."""

from typing import Literal

from treadle.attempts import ATTEMPTS
from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.events import Noted
from treadle.core.grant import RunSettings
from treadle.core.keys import Note, Option
from treadle.core.text import counted
from treadle.evals.task import EvalTask
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow

MAX_RUNS = 100_000


class Source(Value, frozen=True):
    kind: Literal["commits", "sessions", "file"]
    # How many tasks are wanted. Of a file, how many it has.
    count: int
    path: str = ""

    def __str__(self) -> str:
        if self.kind == "file":
            return f"the tasks in {self.path}"
        return counted(self.count, self.kind.removesuffix("s"))


class Variant(Value, frozen=True):
    """One of the things that are compared: a model, with a role and a number of attempts."""

    name: str
    # Its limits are those of each run.
    settings: RunSettings

    @property
    def most_usd(self) -> float | None:
        """What a run may spend. Each attempt has the limit to itself."""
        each = self.settings.grant.limits.most_usd
        return each and each * (ATTEMPTS.get(self.settings) or 1)


class EvalPlan(Value, frozen=True, kw_only=True):
    source: Source
    # What tasks are proven under. It has the checks, and needs no model.
    proof: RunSettings
    # With none, the tasks are only proven and listed.
    variants: tuple[Variant, ...] = ()
    repeats: int = 1
    parallel: int = 1
    # The files to write as it ends.
    predictions: str = ""
    saved_tasks: str = ""
    # Equal for two commands that ask for the same runs.
    fingerprint: str = ""


PLAN = Option[EvalPlan]("eval.plan")
# A candidate, by its number. Its patches are stored here alone, and children read them from here.
TASK = Note[EvalTask]("eval.task.{}")
# Of a child: the number of its task.
TASK_NUMBER = Option[int]("eval.task")


def task_of(tx: Tx, child: SessionRow) -> EvalTask:
    return stored_task(tx, child.root, TASK_NUMBER.get(child.settings) or 0)


def stored_task(tx: Tx, evaluation: str, number: int) -> EvalTask:
    for record in select_events(tx, evaluation, [], [TASK.about(str(number)).name]):
        if isinstance(record.event, Noted) and (task := TASK.decode(record.event.value)):
            return task
    raise UsageError(f"the record of a task of evaluation {evaluation} is damaged")


def check_run_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UsageError(f"that is over the limit of {MAX_RUNS:,} runs", "Compare less at once.")
