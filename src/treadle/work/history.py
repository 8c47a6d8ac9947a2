"""Reads what a session's log says of its work, and no other event."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.goals.checks import CHECK, ROUND_CHECKS
from treadle.goals.feature import PROGRESS
from treadle.goals.terms import PASSED, Terms, terms_of
from treadle.settings.options import has_goals
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.teams.events import TASK_EVENT, Verified
from treadle.work import (
    CHECKED,
    DISPOSAL,
    PULL_REQUEST,
    Checked,
    CheckResult,
    Disposal,
    PullRequest,
)

_TYPES = ("run_started", "settings_changed", "run_ended", "rewound", "forked")
_TOPICS = (PASSED.name, CHECKED.name, DISPOSAL.name, PULL_REQUEST.name)


class History(Struct):
    # Those of the latest run that had any, and that no undo has taken back. Commands hold
    # until a run gives others.
    terms: Terms | None = None
    # How the latest such run ended, with or without terms. None while it goes on.
    ending: ev.RunEnded | None = None
    run_status: ev.Status | None = None
    # The last thing that happened was an undo.
    undone: bool = False
    # Both oldest first.
    verdicts: list[Checked] = []
    disposals: list[Disposal] = []
    pull_request: PullRequest | None = None
    # What defines the checks, and was changed by any run that passed.
    altered: tuple[str, ...] = ()

    @property
    def has_passed(self) -> bool:
        """Whether any tree has passed the checks, which still apply."""
        checks = self.terms and (self.terms.until or self.terms.goal)
        return bool(checks) and any(verdict.passed for verdict in self.verdicts)

    def verdict_on(self, tree: str) -> Checked | None:
        """Returns the latest verdict on that tree. A pass of other commands does not count."""
        wanted = set(self.terms.until if self.terms else ())
        for each in reversed(self.verdicts) if tree else ():
            ran = {result.command for result in each.results}
            if each.tree == tree and not (each.passed and ran and wanted - ran):
                return each
        return None


class Round(NamedTuple):
    """The last time that a run was held to its terms."""

    # A snapshot's tree or, for a team's task, its branch's.
    tree: str = ""
    results: tuple[CheckResult, ...] = ()
    failure: str = ""


def read_history(tx: Tx, session: str) -> History:
    history, records = History(), select_events(tx, session, _TYPES, _TOPICS)
    proven = None
    for record in records:
        match record.event:
            case ev.Noted(CHECKED.name, value) if verdict := CHECKED.decode(value):
                history.verdicts.append(verdict)
                proven = None
            case ev.Noted(PASSED.name, value):
                proof = PASSED.decode(value)
                proven = proof.tree if proof and (proof.until or proof.goal) else None
            case ev.RunEnded(status):
                # An older log has only the pass, and a snapshot's tree is mostly git's too.
                if proven and status == "completed":
                    history.verdicts.append(Checked(proven, passed=True))
                proven = None
            case ev.Noted(DISPOSAL.name, value) if disposal := DISPOSAL.decode(value):
                history.disposals.append(disposal)
            case ev.Noted(PULL_REQUEST.name, value):
                history.pull_request = PULL_REQUEST.decode(value)
            case ev.Forked():
                history.disposals, history.pull_request, history.undone = [], None, False
            case ev.Rewound(redo=redo):
                history.undone = not redo
            case ev.RunStarted():
                history.undone = False
    standing = in_effect(records)
    history.terms = _latest_terms(standing)
    if not history.terms and any(each.state == "merged" for each in history.disposals):
        # To merge the undoing of merged work changes the user's branch, and so needs proof too.
        history.terms = _latest_terms(records)
    for event in (record.event for record in standing):
        if isinstance(event, ev.RunStarted | ev.RunEnded):
            history.ending = event if isinstance(event, ev.RunEnded) else None
        elif isinstance(event, ev.Noted) and event.topic == PASSED.name:
            proof = PASSED.decode(event.value)
            history.altered = tuple(sorted({*history.altered, *(proof.altered if proof else ())}))
    history.run_status = history.ending.status if history.ending else None
    return history


def _latest_terms(records: list[ev.Record]) -> Terms | None:
    terms = None
    for event in (record.event for record in records):
        if isinstance(event, ev.RunStarted | ev.SettingsChanged) and has_goals(event.settings):
            terms, had = terms_of(event.settings), terms
            if had and had.until and not terms.until:
                terms = replace(terms, until=had.until, seconds=had.seconds)
    return terms


def last_round(tx: Tx, session: str, after: int) -> Round:
    """Reads the last round that came to a verdict after that event."""
    checks = CHECK.about(ROUND_CHECKS).name
    topics = (checks, PASSED.name, PROGRESS.name, TASK_EVENT.name)
    round, results = Round(), dict[str, CheckResult]()
    for record in select_events(tx, session, (), topics, after):
        match event := record.event:
            case ev.Noted(topic, value) if topic.startswith(checks):
                if (check := CHECK.decode(value)) and check.ending:
                    # The name's last part counts the commands of one round.
                    results = {} if topic.endswith(".0") else results
                    results[topic] = CheckResult(
                        check.command, check.passed, check.ending, check.output
                    )
            case ev.Noted(PASSED.name, value) if (proof := PASSED.decode(value)) and proof.tree:
                round = Round(proof.tree, tuple(results.values()))
            case ev.Noted(PROGRESS.name, value) if progress := PROGRESS.decode(value):
                if progress.round and not progress.round.checked:
                    results = {}
                elif not progress.round and event.text:
                    tree, failure = progress.failures.tree, progress.headline
                    round = Round(tree, tuple(results.values()), failure)
            case ev.Noted(TASK_EVENT.name, value):
                if isinstance(verified := TASK_EVENT.decode(value), Verified):
                    failed = [f"`{r.command}` failed" for r in results.values() if not r.passed]
                    failure = "" if verified.passed else "; ".join(failed) or event.text
                    round, results = Round(verified.tree, tuple(results.values()), failure), {}
    return round
