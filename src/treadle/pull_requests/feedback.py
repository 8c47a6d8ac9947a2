"""Reads what is new on a pull request: failed checks, and what people with write access wrote."""

import re
import time
from collections.abc import Callable, Container, Iterator
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import quote

from treadle.core.history import shortened
from treadle.core.text import one_line, plain
from treadle.pull_requests.forge import RED, Forge, ForgeError, is_outage

MAX_COMMENT_CHARS = 12_000
MAX_LOG_CHARS = 8000
HUNK_LINES = 8
# A failure waits this long for the other checks, so that a matrix takes one round.
PATIENCE_SECONDS = 15 * 60
# GitHub gives `maintain` as `write`, and `triage` as `read`.
WRITERS = ("admin", "write")
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_ERROR = re.compile(r"^##\[error\].*", re.MULTILINE)


class Item(NamedTuple):
    # It never changes, not even when a comment is edited.
    key: str
    heading: str
    # Called only for what is delivered, since it may fetch a log.
    text: Callable[[], str]


class Feedback(NamedTuple):
    items: list[Item]
    # The keys of comments, with their authors: those who may not write, and those of whom GitHub
    # would not say.
    ignored: dict[str, str]
    unknown: dict[str, str]


def read_feedback(forge: Forge, pull: dict[str, Any], seen: Container[str]) -> Feedback:
    found = Feedback([], {}, {})
    may_write = cache(partial(_may_write, forge, pull))
    for item, user in _comments(forge, pull["number"]):
        if item.key in seen:
            continue
        name = user.get("login", "ghost")
        if allowed := user.get("type") == "User" and may_write(name):
            found.items.append(item._replace(heading=f"{item.heading}, by {one_line(name)}"))
        else:
            (found.unknown if allowed is None else found.ignored)[item.key] = name
    found.items.extend(_failures(forge, pull["head"]["sha"], seen))
    return found


def _may_write(forge: Forge, pull: dict[str, Any], login: str) -> bool | None:
    """Asks for the real permission: a member or a collaborator may have only read access."""
    # The author is the user, who in a fork's pull request may write only to the fork.
    if login == (pull["user"] or {}).get("login"):
        return True
    try:
        reply = forge.get(f"collaborators/{quote(login, safe='')}/permission")
    except ForgeError as error:
        if is_outage(error) or error.status not in (403, 404):
            raise
        # Only those who may write themselves are told. A repository's owner always may.
        owns = bool(forge.repository and login.lower() == forge.repository.owner.lower())
        return False if error.status == 404 else owns or None
    return reply["permission"] in WRITERS


def _comments(forge: Forge, number: int) -> Iterator[tuple[Item, dict[str, Any]]]:
    def item(kind: str, said: dict[str, Any], heading: str, about: str = "") -> tuple[Item, Any]:
        text = about + shortened(plain(said["body"]), MAX_COMMENT_CHARS)
        return Item(f"{kind}:{said['id']}", heading, lambda: text), said["user"] or {}

    for comment in forge.get_all(f"issues/{number}/comments"):
        yield item("comment", comment, "A comment")
    reviews = forge.get_all(f"pulls/{number}/reviews")
    # The user is shown their own review before they have submitted it.
    submitted = {review["id"] for review in reviews if review["state"] != "PENDING"}
    for review in reviews:
        if review["id"] in submitted and review["state"] != "DISMISSED" and review["body"]:
            yield item("review", review, f"A review ({review['state'].lower().replace('_', ' ')})")
    for comment in forge.get_all(f"pulls/{number}/comments"):
        # One whose review came after the list above waits for the next look.
        if comment["pull_request_review_id"] in (*submitted, None):
            line = comment.get("line") or comment.get("original_line")
            place = f"{comment['path']}:{line}" if line else comment["path"]
            hunk = [one[:300] for one in comment["diff_hunk"].splitlines()[-HUNK_LINES:]]
            kind = "A reply" if comment.get("in_reply_to_id") else "A comment"
            yield item(
                "line", comment, f"{kind} on the code", plain("\n".join([place, *hunk, "\n"]))
            )


def _failures(forge: Forge, commit: str, seen: Container[str]) -> list[Item]:
    """Returns the commit's failed checks, once the others have ended or have had their time."""
    runs = forge.get_all(f"commits/{commit}/check-runs", "check_runs")
    statuses = forge.get_all(f"commits/{commit}/status", "statuses")
    failed = [
        (
            Item(f"check:{run['id']}", "A failed check", partial(_log, forge, run)),
            run["completed_at"],
        )
        for run in runs
        if run["conclusion"] in RED
    ] + [
        (Item(f"status:{each['id']}", "A failed check", partial(_status, each)), each["updated_at"])
        for each in statuses
        if each["state"] in RED
    ]
    new = [(item, at) for item, at in failed if item.key not in seen]
    states = {run["status"] for run in runs} | {each["state"] for each in statuses}
    is_running = bool(states & {"queued", "in_progress", "pending"})
    if is_running and all(_seconds_since(at) < PATIENCE_SECONDS for _, at in new):
        return []
    return [item for item, _ in new]


def _seconds_since(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


def _status(status: dict[str, Any]) -> str:
    lines = (f"{status['context']}: {status['state']}", status["description"], status["target_url"])
    return plain("\n".join(filter(None, lines)))


def _log(forge: Forge, run: dict[str, Any]) -> str:
    said = "\n".join(filter(None, map(run["output"].get, ("title", "summary", "text"))))
    if (run["app"] or {}).get("slug") == "github-actions":
        try:
            # A job has the id of its check run.
            said = forge.job_log(run["id"])
        except ForgeError as error:
            if is_outage(error) or error.status is None:
                raise
            said += f"\n[Its log cannot be read: HTTP {error.status}.]"
    return f"{one_line(run['name'], 200)}: {run['conclusion']}\n{end_of_log(said)}".strip()


def end_of_log(log: str) -> str:
    """Returns the lines up to a job's last error. What follows that is the runner's clean-up."""
    log = _TIMESTAMP.sub("", log.replace("\r\n", "\n"))
    end = max((found.end() for found in _ERROR.finditer(log)), default=len(log))
    if end <= MAX_LOG_CHARS:
        return plain(log[:end]).strip()
    # A line that is cut could leave half of a secret, which nothing would recognise.
    tail = log[end - MAX_LOG_CHARS : end].partition("\n")[2]
    return f"[Only the end is shown.]\n{plain(tail).strip()}"
