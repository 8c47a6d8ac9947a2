"""The posts in each task's room."""

import time

from treadle.core.content import Value
from treadle.store.database import Tx


class Post(Value, frozen=True):
    sender: str
    # None addresses everyone.
    recipient: str | None
    text: str
    question: bool = False
    # The store gives these two.
    number: int = 0
    at: float = 0.0


def of_task(tx: Tx, task: str) -> list[Post]:
    rows = tx.all(
        "SELECT sender, recipient, text, question, number, at FROM posts "
        "WHERE task = ? ORDER BY number",
        task,
    )
    return [Post(sender, to, text, bool(asks), n, at) for sender, to, text, asks, n, at in rows]


def number_of(tx: Tx, task: str, key: str) -> int | None:
    row = tx.one("SELECT number FROM posts WHERE task = ? AND key = ?", task, key)
    return int(row[0]) if row else None


def add(tx: Tx, task: str, key: str, post: Post) -> int:
    """Returns the post's number. A key that has been used adds nothing."""
    if known := number_of(tx, task, key):
        return known
    (number,) = tx.one("SELECT coalesce(max(number), 0) + 1 FROM posts WHERE task = ?", task)
    fields = (post.sender, post.recipient, int(post.question), post.text)
    tx.run(
        "INSERT INTO posts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", task, number, key, time.time(), *fields
    )
    return int(number)
