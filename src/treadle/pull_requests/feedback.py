"""Reads what is new on a pull request: failed checks, and what people with write access wrote."""

import re
import time
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator
from datetime import datetime
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import quote

from treadle.core.history import shortened
from treadle.core.text import one_line, plain
from treadle.pull_requests.forge import CANCELLED, RED, Forge, ForgeError, is_outage

MAX_COMMENT_CHARS = 12_000
MAX_LOG_CHARS = 8000
HUNK_LINES = 8
# A failure waits this long for the other checks, so that a matrix takes one round.
PATIENCE_SECONDS = 15 * 60
# GitHub gives `maintain` as `write`, and `triage` as `read`.
WRITERS = ("admin", "write")
QUOTATION_LEFT_OUT = "> [A quotation of somebody without write access is left out.]"
# A quotation is of a comment if they share so many words in a row, or all that the shorter has.
SHARED_WORDS = 5
# Fewer could be shared by chance.
LEAST_SHARED_WORDS = 3
_QUOTATION = re.compile(r"^ *>.*(?:\n *>.*)*", re.MULTILINE)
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


class _Comment(NamedTuple):
    key: str
    heading: str
    # The code that it is about.
    place: str
    body: str
    login: str
    is_person: bool


def read_feedback(
    forge: Forge, pull: dict[str, Any], seen: Container[str], outdated: Container[str] = ()
) -> Feedback:
    """Reads the comments and the failed checks that are not among those `seen`.

    `outdated` are earlier commits, which GitHub gives as the head for a while after a push.
    """
    found, comments = Feedback([], {}, {}), list(_comments(forge, pull["number"]))
    may_write = cache(partial(_may_write, forge, pull))

    def is_heard(comment: _Comment) -> bool | None:
        return comment.is_person and may_write(comment.login)

    def text_of(comment: _Comment) -> str:
        kept = {text: Words(text) for text in _QUOTATION.findall(comment.body)}
        for other in comments if kept else ():
            source = Words(other.body)
            quoted = [text for text, words in kept.items() if words.repeats(source)]
            for text in quoted if quoted and not is_heard(other) else ():
                del kept[text]
        body = _QUOTATION.sub(
            lambda at: at[0] if at[0] in kept else QUOTATION_LEFT_OUT, comment.body
        )
        return comment.place + shortened(body, MAX_COMMENT_CHARS)

    for comment in comments:
        if comment.key in seen:
            continue
        if heard := is_heard(comment):
            heading = f"{comment.heading}, by {one_line(comment.login)}"
            found.items.append(Item(comment.key, heading, partial(text_of, comment)))
        else:
            (found.unknown if heard is None else found.ignored)[comment.key] = comment.login
    if (head := pull["head"]["sha"]) not in outdated:
        found.items.extend(_failures(forge, head, seen))
    return found


class Words:
    """A text without its markup, which GitHub's editor may change. It is split only once."""

    def __init__(self, text: str) -> None:
        self._words = re.findall(r"[^\W_]+", text)
        self._by_size: dict[int, set[tuple[str, ...]]] = {}

    def repeats(self, source: "Words") -> bool:
        size = min(SHARED_WORDS, len(self._words), len(source._words))
        if size < LEAST_SHARED_WORDS:
            return self._words == source._words
        return not self._phrases(size).isdisjoint(source._phrases(size))

    def _phrases(self, size: int) -> set[tuple[str, ...]]:
        if size not in self._by_size:
            shifted = (self._words[at:] for at in range(size))
            self._by_size[size] = set(zip(*shifted, strict=False))
        return self._by_size[size]


def _may_write(forge: Forge, pull: dict[str, Any], login: str) -> bool | None:
    """Asks for the real permission: a member or a collaborator may have only read access."""
    # In a fork's pull request the user may write only to the fork. Its author need not be the
    # user, since anybody can open one for a public branch.
    if login == (pull["user"] or {}).get("login") and login == _signed_in(forge):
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


def _signed_in(forge: Forge) -> str | None:
    try:
        return str(forge.api("user")["login"])
    except ForgeError as error:
        # An app's token belongs to no user.
        if is_outage(error) or error.status != 403:
            raise
        return None


def _comments(forge: Forge, number: int) -> Iterator[_Comment]:
    def item(kind: str, said: dict[str, Any], heading: str, place: str = "") -> _Comment:
        user, body = said["user"] or {}, plain(said["body"].replace("\r\n", "\n"))
        author = user.get("login", "ghost"), user.get("type") == "User"
        return _Comment(f"{kind}:{said['id']}", heading, place, body, *author)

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
    runs = _with_timeouts(forge, _latest(forge, commit, _check_runs(forge, commit), seen), seen)
    statuses = forge.get_all(f"commits/{commit}/status", "statuses")
    failed = [
        (Item(_key(run), "A failed check", partial(_log, forge, run)), run["completed_at"])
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


def _key(run: dict[str, Any]) -> str:
    return f"check:{run['id']}"


def _is_of_actions(run: dict[str, Any]) -> bool:
    return (run["app"] or {}).get("slug") == "github-actions"


def _check_runs(forge: Forge, commit: str) -> list[dict[str, Any]]:
    try:
        return forge.get_all(f"commits/{commit}/check-runs", "check_runs")
    except ForgeError as error:
        if not (error.is_refusal and error.status == 403):
            raise
        raise ForgeError(
            error.message,
            "A fine-grained token cannot read a private repository's checks. Sign in with "
            "`gh auth login`, or use a classic token, and run `treadle pr --follow` again.",
        ) from None


def _with_timeouts(
    forge: Forge, runs: list[dict[str, Any]], seen: Container[str]
) -> list[dict[str, Any]]:
    """Gives the conclusion `timed_out` to the cancelled jobs that ran out of time."""
    # A failure cancels the rest of its matrix, and each job would cost a request at every look.
    if any(_key(run) in seen for run in runs):
        return runs
    cancelled = (
        run["id"] for run in runs if run["conclusion"] == CANCELLED and _is_of_actions(run)
    )
    late = set(filter(forge.has_timed_out, cancelled))
    return [run | {"conclusion": "timed_out"} if run["id"] in late else run for run in runs]


def _latest(
    forge: Forge, commit: str, runs: list[dict[str, Any]], seen: Container[str]
) -> list[dict[str, Any]]:
    """Leaves out the check runs that a later one has replaced.

    GitHub does so only within a suite, and each event, such as an edit of the title, makes another.
    """
    names = Counter(run["name"] for run in runs)
    failed = (
        run for run in runs if run["conclusion"] in (*RED, CANCELLED) and _key(run) not in seen
    )
    if all(names[run["name"]] == 1 for run in failed):
        return runs
    try:
        workflows = forge.get_all(f"actions/runs?head_sha={commit}", "workflow_runs")
    except ForgeError as error:
        if not error.is_refusal:
            raise
        return runs
    # Jobs of different workflows often have one name.
    by_suite = {each["check_suite_id"]: (each["workflow_id"], each["event"]) for each in workflows}

    def identity(run: dict[str, Any]) -> Hashable:
        workflow = by_suite.get((run["check_suite"] or {}).get("id"))
        return (run["app"] or {}).get("slug"), workflow, run["name"]

    return list({identity(run): run for run in sorted(runs, key=itemgetter("id"))}.values())


def _seconds_since(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


def _status(status: dict[str, Any]) -> str:
    lines = (f"{status['context']}: {status['state']}", status["description"], status["target_url"])
    return plain("\n".join(filter(None, lines)))


def _log(forge: Forge, run: dict[str, Any]) -> str:
    said = "\n".join(filter(None, map(run["output"].get, ("title", "summary", "text"))))
    if _is_of_actions(run):
        try:
            # A job has the id of its check run.
            said = forge.job_log(run["id"])
        except ForgeError as error:
            if not error.is_refusal:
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
