"""The rules of a task's room: who hears a post, and how many a seat may make."""

from collections.abc import Sequence

from treadle.core.mail import Say
from treadle.store import mailbox, posts, sessions
from treadle.store.database import Tx
from treadle.store.posts import Post
from treadle.store.sessions import CHILD_MARK, SessionRow
from treadle.teams.members import PLANNER

MAX_POSTS_A_MINUTE = 6
# Between any two seats, in both directions, for the whole task.
MAX_EXCHANGES = 12


def seats_of(tx: Tx, task: str) -> dict[str, SessionRow]:
    rows = sessions.select(tx, "WHERE root = ? AND parent = ? ORDER BY created", task, task)
    return {row.id.partition(CHILD_MARK)[2]: row for row in rows}


def objection(earlier: Sequence[Post], post: Post, now: float) -> str:
    """Why the post cannot be made. An answer that is owed always can."""
    if not post.question and any(q.sender == post.recipient for q in owed(earlier, post.sender)):
        return ""
    if (
        sum(each.sender == post.sender and each.at > now - 60 for each in earlier)
        >= MAX_POSTS_A_MINUTE
    ):
        return f"A seat makes at most {MAX_POSTS_A_MINUTE} posts a minute."
    pair = {post.sender, post.recipient}
    if post.recipient and sum({e.sender, e.recipient} == pair for e in earlier) >= MAX_EXCHANGES:
        return f"You and {post.recipient} have exchanged {MAX_EXCHANGES} posts, which is the limit."
    return ""


def owed(room: Sequence[Post], seat: str) -> list[Post]:
    """The questions to a seat since it last wrote to whoever asked."""
    replied = {each.recipient: each.number for each in room if each.sender == seat}
    asked = (each for each in room if each.question and each.recipient == seat)
    return [each for each in asked if each.number > replied.get(each.sender, 0)]


def heading(number: int, post: Post) -> str:
    kind = "question" if post.question else "post"
    return f"[Room {kind} {number}, from {post.sender} to {post.recipient or 'everyone'}]"


def publish(tx: Tx, task: str, key: str, post: Post) -> int:
    """Adds a post once, and mails it to those of its readers who are at work."""
    if known := posts.number_of(tx, task, key):
        return known
    number = posts.add(tx, task, key, post)
    # Quoted, so that no line of it can pass for another post's heading.
    quoted = "".join(f"\n> {line}" for line in post.text.splitlines())
    text = f"{heading(number, post)} A teammate wrote this, not the user.{quoted}"
    if post.question and post.recipient == PLANNER:
        # The task's own mail is what wakes its planner.
        readers, text = [task], f"{text}\nThe last words of your turn go back as your answer."
    else:
        live = {name: row.id for name, row in seats_of(tx, task).items() if not row.finished}
        readers = [id for n, id in live.items() if n != post.sender and post.recipient in (None, n)]
        text += f"\nAnswer with a room post to {post.sender}." * post.question
    say = Say(text, source="runtime", needs_reply=post.recipient is not None)
    for reader in readers:
        mailbox.post(tx, reader, say, f"room:{number}")
    return number
