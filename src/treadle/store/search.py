"""Finding sessions by what was said in them.

A search scans a narrow table, to which a commit only appends. An index of words would cost each
commit a page for each word, and could not find part of a word, or a language without spaces.
"""

from treadle.core import events as ev
from treadle.store.database import Tx
from treadle.store.sessions import folded

# The start of a call holds its path or its command. The rest is mostly a file's content.
CALL_CHARS = 200
MAX_WORDS = 32
# Stands in for an event's number in the row that holds a session's name.
NAME = 0


def text_of(event: ev.Event) -> str:
    """What a search sees of an event: what the user and the model said, and what it called."""
    if isinstance(event, ev.Reply):
        return " ".join([event.text, *(call.arguments[:CALL_CHARS] for call in event.calls)])
    return event.text if isinstance(event, ev.Message) and event.source == "user" else ""


def add(tx: Tx, session: str, seq: int, text: str) -> None:
    if text:
        tx.run("INSERT INTO said VALUES (?, ?, ?)", session, seq, folded(text))


def copy(tx: Tx, origin: str, session: str, last: int) -> None:
    said = "SELECT ?, seq, text FROM said WHERE session = ? AND seq > ? AND seq <= ?"
    tx.run(f"INSERT INTO said {said}", session, origin, NAME, last)


def set_name(tx: Tx, session: str, title: str) -> None:
    tx.run("UPDATE sessions SET title = ?, name = ? WHERE id = ?", title, folded(title), session)
    tx.run("DELETE FROM said WHERE session = ? AND seq = ?", session, NAME)
    add(tx, session, NAME, title)


def matches(tx: Tx, words: list[str]) -> dict[str, int]:
    """Finds, for each session, the first event that holds all of these folded words."""
    escapes = str.maketrans({mark: f"!{mark}" for mark in "!%_"})
    holds_all = " AND ".join(["text LIKE ? ESCAPE '!'"] * len(words))
    patterns = [f"%{word.translate(escapes)}%" for word in words]
    rows = tx.all(f"SELECT session, seq FROM said WHERE {holds_all} ORDER BY seq DESC", *patterns)
    return dict(rows)
