"""The sessions' rows: finding them, and the lease that gives each to one runner."""

import time
from typing import Any, NamedTuple

import msgspec

from treadle.core.content import Value
from treadle.core.errors import NotFound, SessionBusy, UsageError
from treadle.core.events import RunStarted, SettingsChanged, Status
from treadle.core.grant import Grant, RunSettings
from treadle.core.keys import Option
from treadle.store.database import GARBLED, Tx
from treadle.store.events import select_events

# Joins a parent's id and a job's into a child's. No name that a user gives has it.
CHILD_MARK = "~"
# A session of this kind answers a side question, and no listing shows it.
CONSULT = "consult"
# Nor one of this kind, which has no model and tries a merge in a worktree that is thrown away.
MERGE_TRIAL = "merge-trial"
UNLISTED = (CONSULT, MERGE_TRIAL)
# The kind of the session in which `treadle init` tries the checks that it has found.
INIT_TRIAL = "trial"
# The kinds of a team's task, of its planner and its workers, and of a judge or a reviewer.
TEAM, PLANNER, WORKER, JUDGE = "team", "planner", "worker", "judge"
# The kind of one of a run's attempts. Its job's id is this, a dot and its number.
ATTEMPT = "attempt"
# The kind of `treadle review`'s session. Its worktree is a copy that is thrown away.
REVIEW = "review"
# The kinds of an evaluation, of its proof of a task, and of one of its runs.
EVAL, EVAL_PROOF, EVAL_RUN = "eval", "eval-proof", "eval-run"
# The option that names the manager who created a task. Such a task queues with no runner.
MANAGED = Option[str]("managed_by")
# The option of a session that fleet workers schedule on its own.
WORKSPACE_OPTION = "workspace"
# The values of the column `detached` that say who carries a root session on.
DAEMON, FLEET = 1, 2
TITLE_LENGTH = 80
ENDINGS = ("completed", "failed", "stopped")
# How the obstacle of a run in an outage begins, and what people then read in place of its status.
OUTAGE_OBSTACLE, AWAITING_PROVIDER = "waiting for the provider", "awaiting provider"


def shown_status(status: Status, obstacle: str | None) -> str:
    """Words a status for people. To them, a run that waits out an outage is not `queued`."""
    waits = status in ("running", "queued") and (obstacle or "").startswith(OUTAGE_OBSTACLE)
    return AWAITING_PROVIDER if waits else status


class SessionRow(Value, frozen=True):
    id: str
    kind: str
    parent: str | None
    root: str
    # The session that it was forked from.
    origin: str | None
    title: str
    # The latest run's settings, status, closing text, number, and first event.
    settings: RunSettings
    status: Status
    text: str
    resumable: bool
    run: int
    run_seq: int
    seq: int
    created: float
    updated: float
    held: bool
    # The daemon carries it on. If it cannot, or the provider is down, `obstacle` says why.
    detached: bool = False
    obstacle: str | None = None
    # It is detached for good, and fleet workers carry it on in the daemon's place. Of a child:
    # it has a workspace of its own, and they schedule it apart from its parent.
    fleet: bool = False

    @property
    def finished(self) -> bool:
        return self.status in ENDINGS

    @property
    def shown_status(self) -> str:
        return shown_status(self.status, self.obstacle)

    @property
    def depth(self) -> int:
        return self.id.count(CHILD_MARK)

    @property
    def delegations(self) -> int:
        """Its depth without the attempts, each of which stands in for its parent."""
        return self.depth - self.id.count(f"{CHILD_MARK}{ATTEMPT}.")


class Lease(NamedTuple):
    session: str
    epoch: int


_COLUMNS = ", ".join([*SessionRow.__struct_fields__[:-4], "detached", "obstacle", "holder"])
_settings = msgspec.json.Decoder(RunSettings)


def within(session: str, top: str) -> bool:
    """Whether `session` is `top` or one of its descendants."""
    return session == top or session.startswith(top + CHILD_MARK)


def root_of(session: str) -> str:
    return session.partition(CHILD_MARK)[0]


def select(tx: Tx, clauses: str, *parameters: object) -> list[SessionRow]:
    rows = tx.all(f"SELECT {_COLUMNS} FROM sessions {clauses}", *parameters)
    living = {holder for holder in {row[-1] for row in rows} if tx.alive(holder)}
    return [_decode(tx, row, row[-1] in living) for row in rows]


def _decode(tx: Tx, row: Any, held: bool) -> SessionRow:
    settings, status, text, resumable = row[6:10]
    settings = settings_in(settings) or _logged_settings(tx, row[0])
    detached, obstacle = row[-3:-1]
    if detached == FLEET and not held and status in ("running", "queued"):
        status = "queued"
    in_line = status == "queued" and (detached == FLEET or bool(MANAGED.get(settings)))
    latest = (settings, _shown(status, held or in_line), text, bool(resumable), *row[10:-3])
    fields: Any = (*row[:6], *latest, held, bool(detached), obstacle, detached == FLEET)
    return SessionRow(*fields)


def _shown(status: str, held: bool) -> str:
    return "interrupted" if not held and status in ("running", "queued") else status


def settings_in(column: Any) -> RunSettings | None:
    try:
        return _settings.decode(column)
    except (*GARBLED, TypeError, UsageError):
        return None


def _logged_settings(tx: Tx, id: str) -> RunSettings:
    """Reads a damaged row's settings from the log. If those are damaged too, they allow nothing."""
    for record in reversed(select_events(tx, id, ["run_started", "settings_changed"], [])):
        if isinstance(record.event, RunStarted | SettingsChanged):
            return record.event.settings
    (cwd,) = tx.one("SELECT cwd FROM sessions WHERE id = ?", id)
    return RunSettings(str(cwd), "", grant=Grant("read-only"))


def get(tx: Tx, id: str) -> SessionRow | None:
    return next(iter(select(tx, "WHERE id = ?", id)), None)


def folded(text: str) -> str:
    """The form in which names and searches are compared."""
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").casefold().split())


def by_id_or_name(tx: Tx, name: str) -> SessionRow | None:
    """The session with this id, or else with this name."""
    by_id = get(tx, name.encode(errors="replace").decode())
    return by_id or next(iter(select(tx, "WHERE name = ?", folded(name))), None)


def find(tx: Tx, prefix: str) -> SessionRow:
    """The session with this id or name, or else the only one whose id begins so."""
    prefix = prefix.encode(errors="replace").decode()
    if exact := by_id_or_name(tx, prefix):
        return exact
    matches = [
        row
        for row in select(tx, "WHERE substr(id, 1, ?) = ? ORDER BY id", len(prefix), prefix)
        if prefix and row.kind not in UNLISTED and row.depth == prefix.count(CHILD_MARK)
    ]
    if not matches:
        raise NotFound(f"there is no session {prefix!r}", "`treadle sessions` lists them.")
    if len(matches) > 1:
        names = ", ".join(row.id for row in matches[:5])
        raise UsageError(f"{len(matches)} sessions begin with {prefix!r}", f"Choose one: {names}")
    return matches[0]


def roots(
    tx: Tx, cwd: str | None = None, limit: int = 1_000_000, skip: int = 0, kind: str | None = None
) -> list[SessionRow]:
    """The sessions that have no parent, the most recently active first."""
    return select(
        tx,
        "WHERE parent IS NULL AND kind NOT IN (?, ?) AND cwd = coalesce(?, cwd) "
        "AND kind = coalesce(?, kind) ORDER BY updated DESC LIMIT ? OFFSET ?",
        *(*UNLISTED, cwd, kind, limit, skip),
    )


def tree(tx: Tx, top: str) -> list[SessionRow]:
    rows = select(tx, "WHERE root = ? ORDER BY created", root_of(top))
    return [row for row in rows if within(row.id, top)]


def create(tx: Tx, id: str, kind: str, title: str, origin: str | None = None) -> None:
    """Adds a session's row. The same transaction has to start its first run."""
    now = time.time()
    parent = id.rpartition(CHILD_MARK)[0] or None
    title = " ".join(title[: 10 * TITLE_LENGTH].split())[:TITLE_LENGTH]
    tx.run(
        "INSERT INTO sessions (id, kind, parent, root, origin, title, created, updated) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(id, kind, parent, root_of(id), origin, title, now, now),
    )


def acquire(tx: Tx, id: str, holder: str | None) -> Lease:
    """Takes the session's lease. With no holder, it lasts for this transaction."""
    current, epoch = tx.one("SELECT holder, epoch FROM sessions WHERE id = ?", id)
    if tx.alive(current):
        raise SessionBusy(
            f"session {id} is being run by another runner",
            f"Follow it with `treadle show {id} --follow`, or use `treadle send` or `stop`.",
        )
    tx.run("UPDATE sessions SET holder = ?, epoch = ? WHERE id = ?", holder, epoch + 1, id)
    return Lease(id, epoch + 1)


def release(tx: Tx, lease: Lease) -> None:
    tx.run(
        "UPDATE sessions SET holder = NULL, epoch = epoch + 1 WHERE id = ? AND epoch = ?", *lease
    )


def set_detached(tx: Tx, id: str, detached: bool = True) -> None:
    """Says, in the transaction that starts or resumes a run, whether the daemon is to carry it on.

    The daemon takes up a detached run that has no holder.
    """
    if detached:
        tx.ring()
    query = "UPDATE sessions SET detached = ?, obstacle = NULL WHERE id = ? AND detached != ?"
    tx.run(query, int(detached), id, FLEET)


def set_fleet(tx: Tx, id: str) -> None:
    """From now on, only fleet workers drive this session and its descendants."""
    tx.ring()
    tx.run("UPDATE sessions SET detached = ? WHERE id = ?", FLEET, id)


def set_obstacle(tx: Tx, id: str, reason: str | None) -> None:
    tx.run("UPDATE sessions SET obstacle = ? WHERE id = ?", reason, id)


def abandoned(tx: Tx, carrier: int = DAEMON) -> list[str]:
    """The detached sessions that were at work when their runner left them."""
    rows = tx.all(
        "SELECT id, holder FROM sessions WHERE status IN ('running', 'queued') AND detached = ? "
        "ORDER BY updated",
        carrier,
    )
    living = {holder for holder in {holder for _, holder in rows} if tx.alive(holder)}
    return [id for id, holder in rows if holder not in living]


def parked_with_work(tx: Tx) -> list[str]:
    """The detached sessions that have an obstacle, or wait while a descendant could go on."""
    rows = tx.all(
        "SELECT id FROM sessions WHERE detached = 1 AND (obstacle IS NOT NULL "
        "OR status = 'waiting' AND id IN ("
        "SELECT root FROM sessions WHERE status IN ('running', 'queued') UNION "
        "SELECT root FROM mailbox CROSS JOIN sessions "
        "WHERE state = 'pending' AND type = 'answer' AND sessions.id = session))"
    )
    return [id for (id,) in rows]


def count_by_status(tx: Tx) -> dict[str, int]:
    """Counts the sessions that `roots` lists."""
    counts: dict[str, int] = {}
    for status, holder, count in tx.all(
        "SELECT status, holder, count(*) FROM sessions WHERE parent IS NULL AND kind NOT IN (?, ?) "
        "GROUP BY status, holder",
        *UNLISTED,
    ):
        shown = _shown(status, tx.alive(holder))
        counts[shown] = counts.get(shown, 0) + count
    return counts
