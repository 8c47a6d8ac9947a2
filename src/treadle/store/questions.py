"""The open questions of all sessions."""

import msgspec

from treadle.core.content import Value
from treadle.core.events import Question
from treadle.core.mail import Answer
from treadle.store import mailbox
from treadle.store.database import Tx, is_intact, row_checksum
from treadle.store.events import select_events
from treadle.store.sessions import root_of, within

_decoder = msgspec.json.Decoder(Question)


class Asked(Value, frozen=True):
    session: str
    at: float
    question: Question


def add(tx: Tx, session: str, at: float, question: Question) -> None:
    body = msgspec.json.encode(question)
    checksum = row_checksum(session, question.id, body)
    query = "INSERT INTO questions VALUES (?, ?, ?, ?, ?, ?)"
    tx.run(query, question.id, session, root_of(session), at, body, checksum)


def open_under(tx: Tx, top: str) -> list[Asked]:
    """The questions of a session and its descendants, oldest first."""
    asked = _select(tx, "WHERE root = ?", root_of(top))
    return [each for each in asked if within(each.session, top)]


def all_open(tx: Tx) -> list[Asked]:
    return _select(tx, "")


def intact_ids(tx: Tx, session: str) -> set[str]:
    """The ids of the session's own questions whose rows are as they were written."""
    query = "SELECT id, body, checksum FROM questions WHERE root = ? AND session = ?"
    rows = tx.all(query, root_of(session), session)
    return {id for id, body, checksum in rows if is_intact(checksum, session, id, body)}


def _select(tx: Tx, clause: str, *parameters: object) -> list[Asked]:
    """Reads questions, oldest first. One whose row is damaged is read from the log."""
    found = []
    for id, session, at, body, checksum in tx.all(
        f"SELECT id, session, at, body, checksum FROM questions {clause} ORDER BY at", *parameters
    ):
        if is_intact(checksum, session, id, body):
            found.append(Asked(session, at, _decoder.decode(body)))
            continue
        for record in select_events(tx, session, ["question"], []):
            if isinstance(record.event, Question) and record.event.id == id:
                found.append(Asked(session, record.at, record.event))
    return found


def remove(tx: Tx, id: str) -> None:
    tx.run("DELETE FROM questions WHERE id = ?", id)


def answer(tx: Tx, asked: Asked, text: str) -> None:
    remove(tx, asked.question.id)
    mailbox.post(tx, asked.session, Answer(asked.question.id, text))
