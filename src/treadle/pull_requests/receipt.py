"""Reads from the log how a session's work was made and proven, and writes that as Markdown."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from treadle.core import events as ev
from treadle.core.content import Usage
from treadle.core.text import counted, dollars, one_line
from treadle.pull_requests import Push
from treadle.runtime.questions import verdict_in
from treadle.settings.acp import is_agent
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.transcript import markdown as md
from treadle.work.history import History

# With these, a receipt is under 40,000 bytes in any script.
MAX_LISTED = 12
MAX_LINE_CHARS = 160
FORCED = "no check was run for this push, and protected files were not compared"
UNCONFINED = "Commands outside the sandbox"
_TYPES = ("run_started", "settings_changed", "question", "answered", "intent")


class Activity(Struct):
    """What a session and its children did, in every run. An undo unsays none of it."""

    session: str
    origin: str | None
    children: int
    usage: Usage
    models: list[str]
    modes: list[str] = []
    # Each is what the user's answer did, and what it was about.
    approvals: list[tuple[str, str]] = []
    unconfined: list[str] = []
    # Another agent has no sandbox, and need not report its commands.
    had_agent: bool = False


def read_activity(tx: Tx, session: str) -> Activity:
    row, tree = sessions.find(tx, session), sessions.tree(tx, session)
    usage, models = spend.total_under(tx, row.id), spend.models_under(tx, row.id)
    activity = Activity(row.id, row.origin, len(tree) - 1, usage, models or [row.settings.model])
    for each in tree:
        asked: dict[str, ev.Question] = {}
        for record in select_events(tx, each.id, _TYPES, ()):
            match record.event:
                case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                    activity.modes += [settings.grant.mode] * (each.id == row.id)
                    activity.had_agent |= is_agent(settings.model)
                case ev.Question(kind="approval") as question:
                    asked[question.id] = question
                case ev.Answered(id, answer) if id in asked:
                    # The reason for a denial was meant for the model alone.
                    verdict = verdict_in(answer, asked[id]).partition(",")[0]
                    activity.approvals.append((verdict, str(asked[id].action or asked[id].text)))
                case ev.Intent(action=action) if not action.confined:
                    if action.command is not None or action.tool == "python":
                        activity.unconfined.append(action.command or str(action))
    return activity


def write_receipt(
    activity: Activity, history: History, push: Push, tree: str, redact: Callable[[str], str]
) -> str:
    """Writes the receipt of a pushed commit, whose tree is `tree`."""

    def code(text: str) -> str:
        # Half of a secret would no longer be recognised, so it is cut afterwards.
        return md.code(one_line(redact(text), MAX_LINE_CHARS).replace("<!--", "<!\u200b--"))

    terms, usage, status = history.terms, activity.usage, push.run_status
    headline, checks = _proof(history, tree, code)
    ended = f", after a run that was {status}" if status == "stopped" else ""
    ended = ", after a run that failed" if status == "failed" else ended
    forced = [f"- **Forced**{ended}: {FORCED}"] if push.forced else []
    approvals = [f"{verdict}: {code(about)}" for verdict, about in activity.approvals]
    whose = f", with {counted(activity.children, 'child session')}" if activity.children else ""
    fork = f", since it was forked from {code(activity.origin)}" if activity.origin else ""
    cost = "unknown" if usage.cost_usd is None else dollars(usage.cost_usd).replace("<", "under ")
    modes = ", ".join(dict.fromkeys(activity.modes))
    unconfined = _section(UNCONFINED, list(map(code, activity.unconfined)))
    if activity.had_agent:
        unconfined[0] = f"- {UNCONFINED}: all that another agent ran, which are not listed"
    lines = [
        "",
        "---",
        "",
        f"**Receipt** for commit {push.commit}, from Treadle's log of {code(activity.session)}",
        "",
        f"- {headline}",
        *_nested(checks),
        *forced,
        *_section("Protected files", [code(glob) for glob in terms.protect] if terms else []),
        *_section("Approvals", approvals),
        *unconfined,
        f"- Mode: {modes}",
        f"- Model: {', '.join(map(code, activity.models[:MAX_LISTED]))}",
        f"- Cost: {cost}, for {usage.tokens:,} tokens{whose}{fork}",
        "",
    ]
    return "\n".join(lines)


def _proof(history: History, tree: str, code: Callable[[str], str]) -> tuple[str, list[str]]:
    """Says what the checks said of the very tree that was pushed, with a line for each."""
    terms = history.terms
    verdicts = [each for each in history.verdicts if (each.merged_tree or each.tree) == tree]
    if verdicts:
        last = verdicts[-1]
        lines = [
            f"{code(each.command)} {'passed' if each.passed else f'failed: {code(each.ending)}'}"
            for each in last.results
        ]
        if not last.passed:
            return f"**Failed** on tree `{tree}`: {code(last.reason)}", lines
        # Only a run's own round has a judge.
        if terms and terms.goal:
            judged = any(each.passed and not each.fresh for each in verdicts)
            said = "a judge found this met" if judged else "no judge has seen this tree for"
            lines.append(f"{said}: {code(terms.goal)}")
        if history.altered:
            lines.append(
                f"the work changes what defines the checks: {code(', '.join(history.altered))}"
            )
        return f"**Verified** on tree `{tree}`", lines
    if not (terms and (terms.until or terms.goal)):
        return f"**Unchecked**: the session has no check, and none ran on tree `{tree}`", []
    wanted = [f"{code(each)} did not run" for each in terms.until]
    return f"**Unchecked**: nothing has passed on tree `{tree}`", wanted


def _section(heading: str, items: Sequence[str]) -> list[str]:
    return [f"- {heading}: {f'{len(items):,}' if items else 'none'}", *_nested(items)]


def _nested(items: Sequence[str]) -> list[str]:
    times = list(Counter(items).items())
    lines = [f"{item} ({n:,} times)" if n > 1 else item for item, n in times[:MAX_LISTED]]
    if more := sum(n for _, n in times[MAX_LISTED:]):
        lines.append(f"and {more:,} more")
    return [f"  - {line}" for line in lines]
