"""Scores a run from its log, and tells the model's failures from those of anything else."""

from collections.abc import Container
from typing import Literal, NamedTuple

from msgspec.structs import replace

from treadle.attempts import ATTEMPT_RESULTS
from treadle.core import events as ev
from treadle.core.keys import Note
from treadle.core.state import State
from treadle.core.text import one_line
from treadle.evals.results import PATCH, STOPPED, EvalRun
from treadle.goals.checks import ONLY_THE_END, ROUND_CHECKS, recorded_in
from treadle.goals.feature import KEEPS_CHANGING, PROGRESS
from treadle.goals.terms import PASSED, terms_of
from treadle.runtime.compaction.feature import DOES_NOT_FIT
from treadle.runtime.offered_tools import GAVE_UP
from treadle.runtime.outages import WAIT
from treadle.store import log, sessions, spend
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.tools.runner_output import totals_passes

MAX_REASON_CHARS = 300
TIMED_OUT = Note[bool]("eval_run.timed_out")
# How the runtime words a child's ending at a limit, or in circles.
AT_A_LIMIT = ("It reached its ", "It went round in circles")
OWN_FAULT = "Treadle failed"
DENIED, NEVER_ASKS = "Denied: ", "this run never asks"


class Verdict(NamedTuple):
    outcome: Literal["passed", "failed", "error"]
    reason: str = ""
    # The provider is down or refuses the key, so the next run would fare no better.
    halts: bool = False


def score(tx: Tx, run: EvalRun, with_totals: Container[str]) -> tuple[EvalRun, Verdict]:
    """Completes the record of a run that has ended. `with_totals` is from its task's proof."""
    state, usage = log.load(tx, run.session), spend.total_under(tx, run.session)
    verdict = _verdict(tx, run.session, state)
    if verdict.outcome == "passed" and _cut_short(state, with_totals):
        verdict = Verdict("failed", "its check exited with 0, but no tests ran to their end")
    tree = [row.id for row in sessions.tree(tx, run.session)]
    types = ["run_started", "settings_changed", "reply", "tool_result", "question"]
    events = [record.event for id in tree for record in select_events(tx, id, types, [])]
    scored = replace(
        run,
        outcome=verdict.outcome,
        reason=one_line(verdict.reason, MAX_REASON_CHARS),
        cost_usd=usage.cost_usd,
        tokens=usage.tokens,
        seconds=round(state.run.seconds, 3),
        steps=_steps_in(events),
        questions=sum(map(_needed_a_person, events)),
    )
    return scored, verdict


def unscored(tx: Tx, run: EvalRun, reason: str) -> EvalRun:
    """Completes the record of a run that its worker could not begin, or see through."""
    usage = spend.total_under(tx, run.session)
    cost = usage.cost_usd if usage.tokens else None
    return replace(run, outcome="error", reason=reason, cost_usd=cost, tokens=usage.tokens)


def _steps_in(events: list[ev.Event]) -> int:
    """Counts the replies, without the closing words that a run is asked for at its limit."""
    steps = taken = limit = 0
    for event in events:
        match event:
            case ev.RunStarted(settings, continues=continues):
                taken, limit = taken if continues else 0, settings.grant.limits.steps
            case ev.SettingsChanged(settings):
                limit = settings.grant.limits.steps
            case ev.Reply():
                steps += taken < limit
                taken += 1
    return steps


def _cut_short(state: State, with_totals: Container[str]) -> bool:
    """Whether a check lacks the total that it prints with the real fix, as after `exit(0)`."""
    checks = recorded_in(state, ROUND_CHECKS).values()
    outputs = (check.output for check in checks if check.command in with_totals)
    return not all(text.startswith(ONLY_THE_END) or totals_passes(text) for text in outputs)


def _needed_a_person(event: ev.Event) -> bool:
    if isinstance(event, ev.ToolResult):
        return event.is_error and event.text.startswith(DENIED) and NEVER_ASKS in event.text
    return isinstance(event, ev.Question)


def _verdict(tx: Tx, id: str, state: State) -> Verdict:
    ended = state.run.ended
    assert ended
    if TIMED_OUT.get(state) and ended.status == "stopped":
        tree = sessions.tree(tx, id)
        if any(select_events(tx, row.id, [], [WAIT.name]) for row in tree):
            return Verdict("error", "its time ran out, partly in waiting for the provider")
        return Verdict("failed", "it reached its limit of time")
    if ended.status == "stopped":
        return Verdict("error", STOPPED)
    attempts = ATTEMPT_RESULTS.get(state)
    if ended.status == "completed":
        won = attempts and attempts.winner and attempts.numbered(attempts.winner)
        return _of_completed(state, log.load(tx, won.session) if won else state)
    if not attempts or any(each.state == "passed" for each in attempts.attempts):
        return _of_failed(state, ended)
    # An attempt that never had its chance might have been the one to pass.
    each = [_verdict(tx, it.session, log.load(tx, it.session)) for it in attempts.attempts]
    errors = sorted((it for it in each if it.outcome == "error"), key=lambda it: not it.halts)
    return errors[0] if errors else Verdict("failed", f"no attempt passed: {each[0].reason}")


def _of_completed(state: State, author: State) -> Verdict:
    terms, limit = terms_of(state.settings), state.settings.grant.limits.steps
    if author.run.steps > limit:
        return Verdict("failed", f"it reached its limit of {limit} steps")
    if PASSED.get(state) is None:
        return Verdict("error", "it ended with no verdict of the check")
    if terms.until and PATCH.get(state) == "":
        return Verdict("failed", "it changed nothing, and the check passed by chance")
    return Verdict("passed")


def _of_failed(state: State, ended: ev.RunEnded) -> Verdict:
    run, text = state.run, ended.text
    if GAVE_UP.get(state):
        return Verdict("failed", f"it gave up: {text}")
    if text.startswith(AT_A_LIMIT):
        return Verdict("failed", "it" + text.removeprefix("It").replace("role's ", "", 1))
    if text == KEEPS_CHANGING:
        return Verdict("failed", text.partition("\n")[0])
    # Left unscored, the tasks that are too big for a model would raise its rate.
    if text.startswith(DOES_NOT_FIT) and state.reply_count:
        return Verdict("failed", "the task outgrew its context window")
    if ended.resumable:
        return Verdict("error", text, halts=True)
    declined = run.last_reply and run.last_reply.stop == "refusal"
    # While a reply is due, only the provider or the set-up can have ended the run.
    if text.startswith(OWN_FAULT) or (run.needs_reply and not declined):
        return Verdict("error", text)
    progress = PROGRESS.get(state)
    is_stalled = progress and progress.failures.stalled
    return Verdict("failed", progress.headline if progress and is_stalled else text)
