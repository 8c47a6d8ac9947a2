"""The open questions of all sessions."""

import msgspec

from treadle.core.content import Value
from treadle.core.events import Question
from treadle.core.mail import Answer
from treadle.store import mailbox
from treadle.store.database import Tx
from treadle.store.sessions import root_of, within

_decoder = msgspec.json.Decoder(Question)


class Asked(Value, frozen=True):
    session: str
    at: float
    question: Question


def add(tx: Tx, session: str, at: float, question: Question) -> None:
    body = msgspec.json.encode(question)
    tx.run(
        "INSERT INTO questions VALUES (?, ?, ?, ?, ?)",
        question.id,
        session,
        root_of(session),
        at,
        body,
    )


def open_under(tx: Tx, top: str) -> list[Asked]:
    """The questions of a session and its descendants, oldest first."""
    rows = tx.all(
        "SELECT session, at, body FROM questions WHERE root = ? ORDER BY at", root_of(top)
    )
    return [
        Asked(session, at, _decoder.decode(body))
        for session, at, body in rows
        if within(session, top)
    ]


def all_open(tx: Tx) -> list[Asked]:
    rows = tx.all("SELECT session, at, body FROM questions ORDER BY at")
    return [Asked(session, at, _decoder.decode(body)) for session, at, body in rows]


def answer(tx: Tx, asked: Asked, text: str) -> None:
    tx.run("DELETE FROM questions WHERE id = ?", asked.question.id)
    mailbox.post(tx, asked.session, Answer(asked.question.id, text))
