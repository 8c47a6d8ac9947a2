"""Brings one tool call to its result or to a question, from wherever the log left it.

The order is fixed: approval, intent committed, effect, result committed.
"""

import os
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, StoreError, ToolError, UnknownOutcome
from treadle.core.grant import Action
from treadle.core.live import CallOutput, CallStarted
from treadle.core.next_action import QUESTION
from treadle.core.state import OpenCall
from treadle.runtime import effects, missing_workspace, permissions, questions
from treadle.runtime.session import Session
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bash import Bash

CUT_OFF = (
    "Your reply reached the token limit inside this call, so it did not run. Send less at once."
)
MAY_YET_RUN = "If that runner is only frozen, it may still start or finish this when it wakes."
NOT_RUN = "The run ended before this call began. It did not run."
# A model is given one of these two.
TWINS = {"edit": "apply_patch", "apply_patch": "edit"}


async def perform(session: Session, call: OpenCall, tool: Tool[Any] | None = None) -> None:
    """Takes a call one stage on. `tool` stands in for the offered tool of the call's name."""
    try:
        outcome = await _advance(session, call, tool)
    except UnknownOutcome as unknown:
        assert call.intent
        moved = call.intent.home != session.runtime.job_client.home
        reason = f"{unknown.message.rstrip('.')}. {MAY_YET_RUN}" if moved else unknown.message
        outcome = questions.unknown_outcome(call.intent, reason)
    except (StoreError, SessionBusy):
        raise
    except Exception as error:
        # An upgrade has taken a file away. As after a crash, the new version recovers the call.
        if isinstance(error, ImportError | OSError) and session.runtime.is_outdated():
            raise
        outcome = _failure(error)
    await _effect_ends(session, call)
    if isinstance(outcome, ev.Question):
        await session.commit(outcome)
    else:
        await _record(session, call, outcome)


async def perform_inner(session: Session, call: OpenCall, tool: Tool[Any] | None = None) -> None:
    """Brings an inner call all the way to its result. A question parks the call around it."""

    def stuck() -> str | None:
        return QUESTION if call.question and call.answer is None else None

    while call.result is None:
        await session.wait_while(stuck)
        await perform(session, call, tool)


async def abort(session: Session, call: OpenCall) -> None:
    """Gives a call of a run that ends early its result, and starts nothing."""
    tool = session.feature_set.known.get(call.call.name)
    intent = call.intent
    if intent is None:
        # Its intent was lost to damage, if it is in doubt without one.
        in_doubt = call.question and call.question.kind == "unknown-outcome"
        outcome = Outcome(Tool.UNSURE if in_doubt else NOT_RUN, is_error=True)
    elif tool is None or _began_elsewhere(session, intent):
        outcome = Outcome(Tool.UNSURE, is_error=True)
    else:
        try:
            args = tool.parse(permissions.arguments_of(session.state, call))
            outcome = await tool.abort(args, intent, context_for(session, call.call.id))
        except Exception as error:
            outcome = Outcome(f"{Tool.UNSURE} {error}", is_error=True)
    await _effect_ends(session, call)
    await _record(session, call, outcome)


def context_for(session: Session, call: str, allowed: Action | None = None) -> Context:
    def show(text: str) -> None:
        session.show(CallOutput(call, session.environment.clean_text(text)))

    policy = permissions.policy_for(session)
    is_hidden: Callable[[str], bool] | None = None

    def hidden(path: str) -> bool:
        # The filter is costly to make, and most calls never ask it.
        nonlocal is_hidden
        is_hidden = is_hidden or policy.denied_path_filter(allowed)
        return is_hidden(path)

    return Context(
        session=session.id,
        call=call,
        state=session.state,
        cwd=session.cwd,
        env=session.command_env(),
        job_client=session.runtime.job_client,
        show=show,
        steered=session.steered,
        hidden=hidden,
        why_closed=policy.why_closed,
        guarded=policy.asks_to_read,
        temp=session.temp,
        mask=session.environment.clean_text,
    )


async def _advance(
    session: Session, call: OpenCall, tool: Tool[Any] | None
) -> Outcome | ev.Question:
    id, name = call.call.id, call.call.name
    if settled := questions.settled_by_answer(call):
        return settled
    if call.intent:
        return await _recover(session, call, call.intent)
    if call.cut_off:
        raise ToolError(CUT_OFF)
    if (tool := tool or session.feature_set.offered.get(name)) is None:
        raise ToolError(_why_not(session, name))

    await missing_workspace.wait_for(session)
    context = context_for(session, id)
    args = tool.parse(permissions.arguments_of(session.state, call))
    action = await tool.plan(args, context)
    revised = permissions.REVISED.about(id)
    for feature in session.feature_set.using("revise_call"):
        if not revised.get(session.state) and (new := await feature.revise_call(id, action)):
            args = tool.parse(new)
            action = await tool.plan(args, context)
            await session.commit(revised.event(new))
    if question := await permit(session, call, action):
        return question

    intent = ev.Intent(id, replace(action, diff=""), "", os.urandom(16).hex())
    if not action.read_only:
        await effects.before_effect(session, id, action)
        await missing_workspace.wait_for(session)
        intent = replace(intent, home=context.job_client.home)
        if isinstance(tool, Bash):
            context.job_client.job(intent.key).reserve()
        await _effect_begins(session, intent)
        await session.commit(intent)
    _announce(session, intent)
    outcome = await tool.run(args, intent, context_for(session, id, action))
    return await _reviewed(session, call, intent, outcome)


def _why_not(session: Session, name: str) -> str:
    """For a call of a tool that is not offered: the reason, and what to do instead."""
    feature_set, settings = session.feature_set, session.state.settings
    tool, grant = feature_set.known.get(name), settings.grant
    tools = f"The tools that you can use are: {', '.join(feature_set.offered) or 'none'}."
    if tool is None:
        return f"There is no tool named {name!r} in this session. {tools}"
    if (twin := TWINS.get(name)) in feature_set.offered:
        return f"{name} is not available here. Nothing ran. Use {twin}."
    granted = tool.granted_by(grant.tools) or tool in session.environment.extra_tools
    if not granted or grant.mode != "read-only":
        return f"Denied: this run was not given {name}. Nothing ran. {tools}"
    if grant.after_plan and "submit_plan" in feature_set.offered:
        return (
            f"Denied: in plan mode the session is read-only, so {name} cannot be used until the "
            "user accepts a plan. Nothing ran. Finish looking, then call submit_plan."
        )
    return (
        f"Denied: this session is read-only, so {name} cannot be used. Nothing ran. "
        f"Say what should change, and change nothing. {tools}"
    )


async def permit(session: Session, call: OpenCall, action: Action) -> ev.Question | None:
    """Returns the question to ask first, or None if the action may run. A denial is raised."""
    id = call.call.id
    verdict = await permissions.verdict_on(session, id, action)
    if verdict.decision == "deny":
        raise ToolError(f"Denied: {verdict.reason}. Nothing ran.")
    if action.question:
        return questions.from_the_model(id, action)
    if verdict.decision == "allow":
        return None
    if not (call.question and questions.approved(call, action)):
        return questions.approval(id, action, verdict)
    if call.answer == questions.ALWAYS and questions.offers(call.question, verdict.always):
        await permissions.remember(session, verdict.always)
    return None


async def _recover(session: Session, call: OpenCall, intent: ev.Intent) -> Outcome | ev.Question:
    tool: Tool[Any] | None = session.feature_set.known.get(call.call.name)
    if tool is None:
        raise UnknownOutcome("it was cut off, and its tool is not available here")
    if _began_elsewhere(session, intent):
        raise UnknownOutcome("it was begun from another home, whose files may not be these")
    _announce(session, intent)
    args = tool.parse(permissions.arguments_of(session.state, call))
    await _effect_begins(session, intent)
    outcome = await tool.recover(args, intent, context_for(session, intent.call))
    return await _reviewed(session, call, intent, outcome)


def _began_elsewhere(session: Session, intent: ev.Intent) -> bool:
    return bool(intent.action.changes) and intent.home != session.runtime.job_client.home


async def _effect_begins(session: Session, intent: ev.Intent) -> None:
    for feature in session.feature_set.using("effect_begins"):
        await feature.effect_begins(intent)


async def _effect_ends(session: Session, call: OpenCall) -> None:
    if call.intent:
        for feature in session.feature_set.using("effect_ends"):
            await feature.effect_ends(call.intent)


def _announce(session: Session, intent: ev.Intent) -> None:
    summary = session.environment.clean_text(intent.action.summary)
    session.show(CallStarted(intent.call, intent.action.tool, summary))


async def _reviewed(
    session: Session, call: OpenCall, intent: ev.Intent, outcome: Outcome
) -> Outcome | ev.Question:
    """The outcome as the features leave it, or the question that one of them has first."""
    if getattr(session.feature_set.known.get(call.call.name), "recoverable", False):
        await missing_workspace.wait_for(session)
    await _effect_ends(session, call)
    for feature in session.feature_set.using("ask_after_call"):
        if isinstance(told := await feature.ask_after_call(call, outcome), ev.Question):
            return told
        outcome = told
    for feature in session.feature_set.using("after_call"):
        outcome = await feature.after_call(intent.call, intent.action, outcome)
    return outcome


def _failure(error: Exception) -> Outcome:
    if isinstance(error, ToolError):
        return Outcome(str(error), is_error=True)
    said = f"The tool broke, perhaps after taking effect: {type(error).__name__}: {error}"
    return Outcome(said, is_error=True)


async def _record(session: Session, call: OpenCall, outcome: Outcome) -> None:
    result = ev.ToolResult(
        call.call.id, outcome.text, outcome.is_error, outcome.images, outcome.diff, outcome.seen
    )
    revised = permissions.REVISED.about(call.call.id)
    forgotten = [revised.event(None)] if revised.get(session.state) else []
    await session.commit(*outcome.events, *forgotten, result, also=outcome.also)
