"""Claude Code's hooks at a call: before it, in place of a question about it, and after it."""

import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core.grant import Action, Rules, Verdict
from treadle.core.keys import Note
from treadle.hooks import claude_input
from treadle.hooks.claude_answer import Answer
from treadle.hooks.claude_input import ToolUse
from treadle.hooks.claude_jobs import ClaudeHookJobs, HookCall
from treadle.hooks.jobs import Payload
from treadle.policy.policy import Policy
from treadle.policy.rules import ALLOW
from treadle.runtime import permissions
from treadle.runtime.calls import context_for
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.claude_hooks import ClaudeHook
from treadle.tools.base import Outcome

# The run that a hook has told to stop, and why. It stops once its open calls have their results.
HALTED = Note[tuple[int, str]]("hooks.halted")
NOT_REVISED = (
    "a hook wants it made with this input, so make that call in its place, one file and one edit "
    "at a time: {}"
)


def why_halted(session: Session) -> str:
    run, why = HALTED.get(session.state) or (0, "")
    return why if run == session.state.run.number else ""


class ClaudeCallHooks(Feature):
    def __init__(self, session: Session, jobs: ClaudeHookJobs) -> None:
        super().__init__(session)
        self._jobs = jobs
        # What PreToolUse said of each open call, and of which action.
        self._said: dict[str, tuple[Action, list[Answer]]] = {}

    async def revise_call(self, call: str, action: Action) -> str | None:
        answers = await self._before(call, action)
        updated = [each.updated_input for each in answers if each.updated_input is not None]
        if not updated or any(each.decision == "block" or each.halt for each in answers):
            return None
        return claude_input.revised(action, self._arguments(call), self.session.cwd, updated[-1])

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        answers = await self._before(call, action)
        if verdict := await self._refusal(answers):
            return verdict
        updated = [each.updated_input for each in answers if each.updated_input is not None]
        if updated and not self._is_revised(call):
            uses = claude_input.uses_of(action, self._arguments(call), self.session.cwd)
            if changed := [each for each in updated if each not in [use.input for use in uses]]:
                return Verdict("deny", NOT_REVISED.format(json.dumps(changed[-1])))
        asking = (each.reason for each in answers if each.decision == "ask")
        return next((Verdict("ask", f"a hook asks: {reason}") for reason in asking), None)

    async def before_asking(self, call: str, action: Action, verdict: Verdict) -> Verdict:
        answers = await self._consult("PermissionRequest", call, action, lambda use: {})
        if refusal := await self._refusal(answers):
            return refusal
        answers = [*answers, *await self._before(call, action)]
        # A guard's question and an `ask` rule's have a reason. A hook settles only the mode's own.
        allowing = [each for each in answers if each.decision == "allow"]
        if self._is_revised(call) or not any(each.updated_input for each in allowing):
            return ALLOW if allowing and not verdict.reason else verdict
        return verdict

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        def result(use: ToolUse) -> Payload:
            if outcome.is_error:
                return {"error": claude_input.error_of(use, outcome), "is_interrupt": False}
            return {"tool_response": claude_input.response_of(use, outcome)}

        event = "PostToolUseFailure" if outcome.is_error else "PostToolUse"
        answers = await self._consult(event, call, action, result)
        await self._note_halt(answers)
        _, before = self._said.pop(call, (action, []))
        outputs = [each.updated_output for each in answers if each.updated_output is not None]
        remarks = [each.reason for each in answers if each.decision == "block"]
        remarks += [each.context for each in (*before, *answers) if each.context]
        said = [f"[A hook says]\n{remark}" for remark in dict.fromkeys(remarks)]
        if self._is_revised(call):
            said.insert(0, f"[A hook changed this call. It ran as {action}]")
        return replace(outcome, text="\n".join([outputs[-1] if outputs else outcome.text, *said]))

    async def _before(self, call: str, action: Action) -> list[Answer]:
        """PreToolUse's answers. They are about the model's own call, even once it is revised."""
        if why_halted(self.session):
            return []
        if self._is_revised(call):
            # A later runner finds the same jobs, by the same action.
            if call not in self._said:
                self._said[call] = action, await self._consult_about_original(call)
        elif call not in self._said or self._said[call][0] != action:
            self._said[call] = action, await self._consult("PreToolUse", call, action)
        return self._said[call][1]

    async def _consult_about_original(self, call: str) -> list[Answer]:
        session, made = self.session, self.session.state.calls[call].call
        tool = session.feature_set.known[made.name]
        action = await tool.plan(tool.parse(made.arguments), context_for(session, call))
        return await self._consult("PreToolUse", call, action)

    async def _consult(
        self,
        event: str,
        call: str,
        action: Action,
        more: Callable[[ToolUse], Payload] = lambda use: {},
    ) -> list[Answer]:
        if not (hooks := [each for each in self._jobs.hooks(event) if self._fits(each, action)]):
            return []
        is_after = event.startswith("Post")
        arguments = self._arguments(call, original=event == "PreToolUse")
        calls: list[HookCall] = [
            (
                hook,
                {"tool_name": use.name, "tool_input": use.input, "tool_use_id": call} | more(use),
            )
            for hook in hooks
            for use in claude_input.uses_for(hook, action, arguments, self.session.cwd)
            if not (is_after and use.removes)
        ]
        # A verdict holds for one action: if a file has changed since, the hook is asked anew.
        return await self._jobs.consult(call if is_after else (call, action), calls)

    def _fits(self, hook: ClaudeHook, action: Action) -> bool:
        """Whether its `if` holds: whether that rule, as a deny, could stop the action."""
        if not hook.conditions:
            return True
        session = self.session
        policy = Policy("full", Rules(deny=hook.conditions), session.cwd, session.runtime.home)
        return policy.judge(action).decision == "deny"

    def _is_revised(self, call: str) -> bool:
        return permissions.REVISED.about(call).get(self.session.state) is not None

    def _arguments(self, id: str, *, original: bool = False) -> dict[str, Any]:
        """The arguments that were given, with the types that their tool takes them as."""
        state = self.session.state
        if (call := state.calls.get(id)) is None:
            return {}
        text = call.call.arguments if original else permissions.arguments_of(state, call)
        given = msgspec.json.decode(text.strip() or "{}")
        tool = self.session.feature_set.known.get(call.call.name)
        if tool is None or not tool.takes_other_spellings:
            return dict(given)
        typed = msgspec.to_builtins(tool.parse(text))
        return {key: value for key, value in typed.items() if key in given}

    async def _refusal(self, answers: list[Answer]) -> Verdict | None:
        await self._note_halt(answers)
        if why_halted(self.session):
            return Verdict("deny", "a hook has stopped the run")
        reasons = dict.fromkeys(each.reason for each in answers if each.decision == "block")
        refusal = "\n".join(reasons).rstrip(".")
        return Verdict("deny", f"a hook refused it: {refusal}") if reasons else None

    async def _note_halt(self, answers: list[Answer]) -> None:
        why = next((each.halt for each in answers if each.halt), "")
        if why and not why_halted(self.session):
            await self.session.commit(HALTED.event((self.session.state.run.number, why)))
