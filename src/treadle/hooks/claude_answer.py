"""What a hook that was written for Claude Code means by its exit status and its output. No I/O."""

import json
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from treadle.core.text import one_line
from treadle.hooks.delivery import HookReply

MAX_TEXT_CHARS = 10_000
# At these, output that is not JSON is for the model.
SPEAKING = ("SessionStart", "UserPromptSubmit")
Decision = Literal["", "allow", "ask", "block"]
_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("allow", "approve"), "allow"),
    **dict.fromkeys(("ask", "defer"), "ask"),
    **dict.fromkeys(("deny", "block"), "block"),
}


class Answer(NamedTuple):
    decision: Decision = ""
    reason: str = ""
    # For the model.
    context: str = ""
    # For the user.
    message: str = ""
    # Why the whole run has to stop, if it has.
    halt: str = ""
    updated_input: dict[str, Any] | None = None
    updated_output: str | None = None


def answer_of(event: str, label: str, reply: HookReply, output: str, errors: str) -> Answer:
    """Reads a hook's answer from its exit status and its output.

    JSON counts whatever the exit status, and cannot take back the block of a status 2.
    """
    hook, exited = f"the hook `{one_line(label)}`", reply.ending.startswith("exit status")
    data = _object(output) if exited or reply.outcome == "ok" else None
    answer = Answer() if data is None else _from_json(event, hook, data)
    if reply.outcome == "refused" and event != "PermissionRequest":
        reason = answer.reason if answer.decision == "block" else ""
        answer = answer._replace(decision="block", reason=reason or errors)
    elif reply.outcome == "failed" and data is None:
        said = f": {one_line(errors[-300:], 300)}" if errors else ""
        answer = Answer(message=f"At {event}, {hook} failed: {reply.ending}{said}")
        # One that never ran to an end of its own may have been about to refuse.
        if event == "PreToolUse" and reply.ending.startswith(("lost", "never started")):
            return Answer("ask", answer.message)
    elif data is None and event in SPEAKING:
        answer = Answer(context=_text(output))
    if answer.decision in ("ask", "block") and not answer.reason:
        return answer._replace(reason=f"{hook} gave no reason")
    return answer


def _object(output: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(output.removeprefix("\ufeff"), strict=False), dict):
            return data
    return None


def _from_json(event: str, hook: str, data: dict[str, Any]) -> Answer:
    own = _table(data.get("hookSpecificOutput"))
    word = own.get("permissionDecision") or data.get("decision")
    reason = own.get("permissionDecisionReason") or data.get("reason")
    halts = data.get("continue") is False
    if event == "PermissionRequest":
        own = _table(own.get("decision"))
        word, reason = own.get("behavior"), own.get("message")
        halts = halts or own.get("interrupt") is True
    updated, output = own.get("updatedInput"), own.get("updatedToolOutput")
    return Answer(
        _DECISIONS.get(str(word).lower(), ""),
        _text(reason),
        _text(own.get("additionalContext")),
        _text(data.get("systemMessage")),
        _text(data.get("stopReason")) or f"{hook} stopped the run" if halts else "",
        updated if isinstance(updated, dict) else None,
        _output(own.get("updatedMCPToolOutput") if output is None else output),
    )


def _output(value: Any) -> str | None:
    """The text of a tool's response, in any of its shapes."""
    match value:
        case None | str():
            return value
        case {"stdout": str(out)}:
            return "\n".join(filter(None, (out, _text(value.get("stderr")))))
        case {"file": inner} | {"content": inner} | {"text": inner}:
            return _output(inner)
        case list():
            return "\n".join(_output(each) or "" for each in value)
    return json.dumps(value, ensure_ascii=False)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    text = value.strip() if isinstance(value, str) else ""
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}\n[The rest is cut.]"
