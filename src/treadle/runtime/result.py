"""How a run stands, for whoever waited for it."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core.content import Usage, Value
from treadle.core.events import Question, Status
from treadle.store import questions, sessions, spend
from treadle.store.database import Tx


class Result(Value, frozen=True):
    session: str
    status: Status
    # The answer or, when the run failed, the reason.
    text: str
    # Of the whole run, across its resumes and with its children.
    usage: Usage
    questions: tuple[Question, ...] = ()
    # The answer of a completed run that has a schema: parsed JSON, or an `output_type`.
    value: Any = None

    def to_dict(self) -> dict[str, Any]:
        """The result as `--json` prints it."""
        asked = [describe_question(question) for question in self.questions]
        value = None if self.value is None else msgspec.json.decode(self.text)
        fields = msgspec.to_builtins(replace(self, value=value))
        return {"type": "result", **fields, "questions": asked}


def describe_question(question: Question) -> dict[str, Any]:
    return {
        "id": question.id,
        "kind": question.kind,
        "text": question.text,
        "options": list(question.options),
        "diff": question.action.diff if question.action else "",
    }


def result_of(tx: Tx, session: str) -> Result:
    row = sessions.find(tx, session)
    asked = tuple(each.question for each in questions.open_under(tx, session))
    value = None
    if row.status == "completed" and "schema" in row.settings.options:
        # An imported log can hold any text.
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(row.text)
    return Result(session, row.status, row.text, spend.total(tx, row.settings.budget), asked, value)
