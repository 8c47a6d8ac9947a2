"""What each seat is told. A worker or a reviewer hears of no plan step's task but its own."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from treadle.core.history import shortened
from treadle.goals.checks import Check, report
from treadle.goals.judge import Judgement
from treadle.goals.terms import Terms
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.teams import branches
from treadle.teams.tables import USER, Post
from treadle.teams.task import PlanStepProgress, Task
from treadle.worktrees.feature import worktree_for

MAX_DIFF_CHARS = 60_000
MAX_SUMMARY_CHARS = 4000
MAX_FILES_NAMED = 50
SPEAKERS = {"user": "The user adds to the task:", "runtime": "From Treadle, not from the user:"}


def _template(name: str, **fields: str) -> str:
    return Path(__file__).with_name(name).read_text().format(**fields).strip()


def for_planner(task: Task, terms: Terms, *, closing: bool) -> str:
    begun = bool(task.steps or task.said)
    parts = [
        message.text if not (begun or index) else f"{SPEAKERS[message.source]}\n{message.text}"
        for index, message in enumerate(task.news)
    ]
    if not begun and (conditions := terms.conditions()):
        parts.append(f"The combined result is accepted only if:\n{conditions}")
    parts += map(_stuck_report, task.at("stuck"))
    if task.steps:
        statuses = (_status_line(each, in_full=closing) for each in task.steps.values())
        parts.append("\n".join(["The steps stand like this:", *statuses]))
    if closing:
        verified = task.verified.text if task.verified else "The result was not verified."
        parts += [verified, _template("closing.md")]
    return "\n\n".join(parts)


def _stuck_report(each: PlanStepProgress) -> str:
    lines = [f"Step {each.step.id} is stuck. Call `decide` to retry, skip or fail it."]
    if each.step.check:
        lines.append(f"A retry keeps the work, and can replace its check: {each.step.check}")
    said = dict.fromkeys(filter(None, each.summaries))
    lines += [f"Its worker said:\n<report>\n{text}\n</report>" for text in said]
    if each.rejection not in each.feedback:
        lines.append(f"Its last attempt had ended like this:\n{each.rejection}")
    return "\n".join([*lines, each.feedback])


def _status_line(each: PlanStepProgress, *, in_full: bool) -> str:
    line = f"- {each.step.id}: {each.stage}"
    if not in_full or each.stage == "pending":
        return line
    if each.stage != "done":
        return f"{line}. {shortened(each.feedback, MAX_SUMMARY_CHARS)}"
    if each.step.gate:
        return f"{line}. {each.summary}"
    check = f"`{each.step.check}` passed" if each.step.check else "no check"
    check += ", which you put in place of the planned check" * each.check_changed
    return f"{line} ({check}, {'reviewed' if each.step.review else 'no review'}). {_result(each)}"


def _result(each: PlanStepProgress) -> str:
    return f"{each.summary}\n  Files changed: {_files(each)}" if each.commit else each.summary


def _files(each: PlanStepProgress) -> str:
    more = len(each.files) - MAX_FILES_NAMED
    named = ", ".join(each.files[:MAX_FILES_NAMED]) or "none"
    return f"{named} and {more:,} more" if more > 0 else named


def for_worker(task: Task, each: PlanStepProgress, terms: Terms, room: Sequence[Post]) -> str:
    parts = [_template("step.md", step=each.step.task, goal="\n\n".join(task.requests))]
    if before := [task.steps[id] for id in each.step.after]:
        lines = (
            f"- {done.step.id}: {_result(done) if done.stage == 'done' else 'skipped, not done'}"
            for done in before
        )
        parts.append("\n".join(["The steps that yours builds on:", *lines]))
    if each.step.check:
        parts.append(
            f"Your work is accepted only if this succeeds: {each.step.check}\n"
            "If that check is itself wrong, do not bend the work to fit it. Call `give_up` "
            "and say why: the planner can correct it, and your work is kept."
        )
    if terms.protect:
        parts.append(f"These files must end as the task found them: {', '.join(terms.protect)}")
    told = (post.text for post in room if (post.sender, post.recipient) == (USER, None))
    parts += (f"The user has posted to the whole team:\n{text}" for text in told)
    return "\n\n".join(filter(None, [*parts, each.feedback]))


async def changes(session: Session, base: str, work: str) -> str:
    """Returns a diff, without the content of the files that a seat may not read unasked."""
    policy, worktree = policy_for(session), worktree_for(session.runtime.home, session.id)
    hidden = policy.denied_path_filter()
    return await asyncio.to_thread(
        branches.diff, worktree, base, work, lambda path: hidden(path) or policy.asks_to_read(path)
    )


def for_reviewer(task: Task, each: PlanStepProgress, diff: str) -> str:
    check = each.step.check
    return _template(
        "review.md",
        step=each.step.task,
        goal="\n\n".join(task.requests),
        check=f"This check has passed: {check}" if check else "It has no check.",
        report=each.summary,
        files=_files(each),
        diff=shortened(diff, MAX_DIFF_CHARS),
    )


def for_judge(
    task: Task, terms: Terms, steers: Sequence[str], checks: Sequence[Check], diff: str
) -> str:
    return _template(
        "judgement.md",
        goal=terms.goal,
        request=task.requests[0],
        steers="\n\n".join(steers) or "Nothing.",
        checks=report(checks) or "There are none.",
        diff=shortened(diff, MAX_DIFF_CHARS) or "Nothing.",
    )


def objection(verdict: Judgement, who: str) -> str:
    what = "did not pass it" if verdict.outcome == "rejected" else "gave no verdict"
    return f"The {who} {what}:\n{verdict.findings}"
