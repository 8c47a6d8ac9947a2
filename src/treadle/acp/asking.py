"""A question as a permission request. Each option's id is the answer that it gives."""

from pathlib import Path

from acp import schema

from treadle.acp import drawing
from treadle.core.events import Question
from treadle.core.grant import Action
from treadle.core.text import one_line, visible
from treadle.runtime.questions import ALLOW, ALWAYS, DENY, DONE, NOT_DONE, new_id
from treadle.transcript.markdown import fenced
from treadle.transcript.projection import paths_of

CHECK = "Check for yourself whether it happened before you go on."

_Choice = tuple[str, str, schema.PermissionOptionKind]
_APPROVAL: tuple[_Choice, ...] = (
    (ALLOW, "Allow", "allow_once"),
    (ALWAYS, "Always allow", "allow_always"),
    (DENY, "Deny", "reject_once"),
)
# An editor that approves by itself picks what allows, so that choice must state no fact.
_UNKNOWN: tuple[_Choice, ...] = (
    (CHECK, "Let the agent check", "allow_once"),
    (DONE, "It happened", "reject_once"),
    (NOT_DONE, "It did not happen", "reject_once"),
)


def options(question: Question) -> list[schema.PermissionOption]:
    choices = [choice for choice in _APPROVAL if choice[0] in question.options] or _UNKNOWN
    return [schema.PermissionOption(option_id=id, name=name, kind=k) for id, name, k in choices]


def subject(question: Question, row: str | None, cwd: Path) -> schema.ToolCallUpdate:
    """The whole question and its diff, on the call's row or else on a row of its own."""
    action = question.action
    content = [drawing.verbatim(visible(question.text))]
    return schema.ToolCallUpdate(
        tool_call_id=row or question.id,
        title=one_line(question.text.partition("\n")[0], drawing.MAX_TITLE_CHARS),
        kind=drawing.KINDS.get(action.tool if action else "", "other"),
        content=content + drawing.diffs(action.diff if action else "", cwd),
        locations=drawing.locations(paths_of(action)) if action else [],
    )


def confirmation(text: str, diff: str) -> Question:
    """What a slash command asks. It is never stored."""
    return Question(new_id(), "approval", text, (ALLOW, DENY), action=Action("", "", diff=diff))


def in_words(question: Question) -> str:
    """For a question that the next prompt answers."""
    listed = "".join(f"\n- {option}" for option in question.options)
    text = question.text if question.kind == "ask" else fenced(visible(question.text))
    return f"\n\n{text}\n{listed}\n"
