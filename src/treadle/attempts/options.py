"""Decides whether a run has attempts, and refuses options under which they could not work."""

import asyncio
from pathlib import Path

from treadle.attempts import ATTEMPT_MODELS, ATTEMPTS, FIRST_PASS, without_attempts
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.runtime import budget
from treadle.runtime.lifecycle import Draft
from treadle.settings.options import GOAL, MOST_ATTEMPTS, PLAN, UNTIL, with_model
from treadle.store.sessions import EVAL, INIT_TRIAL, MERGE_TRIAL, REVIEW, TEAM
from treadle.workspace.git import Git, checkout_of
from treadle.worktrees import WORKTREE

# The kinds of session that do no work of their own.
_WITHOUT_WORK = (REVIEW, MERGE_TRIAL, INIT_TRIAL)


async def settled(run: Draft) -> RunSettings:
    """Returns the run's settings with its attempts spelt out, or with none.

    What the user gave has to be possible. What only the config gives applies where it can.
    """
    given, settings = run.given, run.settings
    named = given.get("attempt_models") or ()
    # A model that the user names for this run beats those that the config has for attempts.
    models = named or (() if given.get("model") else ATTEMPT_MODELS.get(settings) or ())
    count = given.get("attempts") or max(ATTEMPTS.get(settings) or 0, len(named)) or len(models)
    _check_counts(count, len(named), first_pass=bool(given.get("first_pass")))
    plain = without_attempts(settings)
    if count < 2:
        plain = with_model(plain, named[0]) if named else plain
        await _check_models(run, [plain] if named else [])
        return plain
    if obstacle := await asyncio.to_thread(_obstacle, run):
        if given.get("attempts") or named or given.get("first_pass"):
            raise obstacle
        return plain
    await _check_models(run, [with_model(settings, name) for name in dict.fromkeys(models)])
    settings = ATTEMPT_MODELS.set(ATTEMPTS.set(plain, count), models[:count] or None)
    return WORKTREE.set(FIRST_PASS.set(settings, FIRST_PASS.get(run.settings)), True)


def _check_counts(count: int, models: int, *, first_pass: bool) -> None:
    if count > MOST_ATTEMPTS:
        raise UsageError(f"a run has at most {MOST_ATTEMPTS} attempts", "Name fewer models.")
    if 1 < count < models:
        hint = f"Give --attempts {models}, or name fewer."
        raise UsageError(f"{count} attempts cannot use {models} models", hint)
    if first_pass and not count:
        raise UsageError("--first-pass is for a run with attempts", "Add --attempts N.")


async def _check_models(run: Draft, each: list[RunSettings]) -> None:
    # It is the workers that need the keys.
    for settings in () if run.on_fleet else each:
        await budget.check_model(run.environment, settings)


def _obstacle(run: Draft) -> UsageError | None:
    settings, kind = run.settings, run.before.kind if run.before else run.kind
    if kind in _WITHOUT_WORK:
        return UsageError(f"a {kind} has no attempts", "Run it without --attempts.")
    # A team's steps and an evaluation's runs have the attempts, and checks of their own.
    if kind in (TEAM, EVAL):
        return None
    if not (UNTIL.get(settings) or GOAL.get(settings)):
        return UsageError(
            "--attempts needs --until or --goal, to tell which attempts pass",
            "Add one, as in --until 'make test'.",
        )
    if PLAN.get(settings):
        return UsageError(
            "--attempts cannot be used in plan mode",
            "Settle the plan in a run with --worktree, and give --attempts to that session's next.",
        )
    if run.given.get("worktree") is False:
        return UsageError("attempts need a worktree", "Leave out `worktree = false`.")
    if run.before and not run.before.settings.checkout:
        return UsageError(
            f"--attempts needs a worktree, and session {run.id} began without one",
            "Start a new session for it.",
        )
    if not (
        run.before or ((top := checkout_of(Path(settings.cwd))) and Git(top).commit_id("HEAD"))
    ):
        return UsageError(
            f"--attempts needs a git repository with a commit, and {settings.cwd} is in none",
            "Run `git init` there, and commit the files.",
        )
    return None
