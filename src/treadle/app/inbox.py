"""The inbox: the open questions and then the open findings, of every project."""

from contextlib import suppress
from typing import Any

from treadle.app import starting, steering
from treadle.app.supplies import Supplies
from treadle.core.content import Value
from treadle.core.errors import NotFound, Settled, StoreError, UsageError
from treadle.core.events import Message
from treadle.loops import briefing
from treadle.loops.definition import Loop, loop_in
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.store import findings, firings, loops, questions, sessions
from treadle.store.database import Tx
from treadle.store.findings import Finding
from treadle.store.questions import Asked

MAX_REASON_CHARS = 2000
# A claim keeps these of its loop's options. The rest were for the loop's own task.
CLAIM_OPTIONS = ("model", "base_url", "fallbacks", "think", "tier", "context_window")


class Item(Value, frozen=True):
    id: str
    # A question's kind, "finding" or "alert".
    kind: str
    text: str
    at: float
    cwd: str
    session: str | None
    # The answers that a question offers.
    options: tuple[str, ...] = ()
    diff: str = ""
    loop: str | None = None
    key: str | None = None
    evidence: str = ""
    # "verified" or "unverified", where its loop has a checker.
    checked: str = ""

    @property
    def heading(self) -> str:
        facts = (self.id, self.kind, self.loop or self.session, self.key, self.checked, self.cwd)
        return " · ".join(filter(None, facts))

    @property
    def details(self) -> str:
        evidence = f"evidence: {self.evidence}" if self.evidence else ""
        return "\n".join(filter(None, [self.text, self.diff, evidence, " | ".join(self.options)]))


async def items(runtime: Runtime) -> list[Item]:
    return await runtime.db.read(open_items)


def open_items(tx: Tx) -> list[Item]:
    found = findings.select(tx, "WHERE state = 'open' ORDER BY kind, at")
    return [*(_asked(tx, each) for each in questions.all_open(tx)), *map(_found, found)]


def _asked(tx: Tx, asked: Asked) -> Item:
    question, cwd = asked.question, sessions.find(tx, asked.session).settings.project
    diff = question.action.diff if question.action else ""
    about = (question.id, question.kind, question.text, asked.at, cwd, asked.session)
    return Item(*about, question.options, diff)


def _found(finding: Finding) -> Item:
    return Item(
        *(finding.id, finding.kind, finding.text, finding.at, finding.cwd, finding.session),
        loop=finding.loop,
        key=finding.key or None,
        evidence=finding.evidence,
        checked="unverified" if finding.checked == "pending" else finding.checked,
    )


def _lookup(tx: Tx, typed: str) -> Asked | Finding:
    """Any unique beginning of an id will do."""
    prefix = typed.encode(errors="replace").decode().strip().lower()
    found = findings.select(tx, "WHERE substr(id, 1, ?) = ?", len(prefix), prefix)
    matches: list[Asked | Finding] = [each for each in found if each.state == "open"]
    if prefix.startswith("q"):
        matches += [each for each in questions.all_open(tx) if each.question.id.startswith(prefix)]
    if prefix and len(matches) == 1:
        return matches[0]
    hint = "`treadle inbox` lists what is open."
    if matches:
        raise UsageError(f"{typed[:80]!r} does not name one item", hint)
    if prefix and len(found) == 1:
        raise Settled(f"{found[0].id} is {found[0].state} already", hint)
    fault = Settled if prefix.startswith("q") else NotFound
    raise fault(f"there is no open item {typed[:80]!r}", hint)


def _item(tx: Tx, id: str) -> Item:
    found = _lookup(tx, id)
    return _asked(tx, found) if isinstance(found, Asked) else _found(found)


async def item(runtime: Runtime, id: str) -> Item:
    return await runtime.db.read(_item, id)


def _finding(tx: Tx, id: str) -> Finding:
    if isinstance(found := _lookup(tx, id), Asked):
        id = found.question.id
        raise UsageError(f"{id} is a question", f"Answer it: `treadle inbox answer {id} ANSWER`.")
    return found


async def answer(runtime: Runtime, id: str, text: str) -> Asked:
    if isinstance(found := await runtime.db.read(_lookup, id), Finding):
        raise UsageError(f"{found.id} is not a question", "Claim it or dismiss it.")
    return await steering.answer(runtime, found.session, text, found.question.id)


async def dismiss(runtime: Runtime, id: str, reason: str = "") -> Item:
    """The loop's next run is told the reason. Raises `Settled` for whoever comes second."""
    if len(reason) > MAX_REASON_CHARS:
        raise UsageError(f"the reason is over {MAX_REASON_CHARS:,} characters")
    reason = runtime.place(None).clean_text(reason).replace("\0", "").strip()

    def work(tx: Tx) -> Item:
        _settle(tx, finding := _finding(tx, id), "dismissed", reason)
        return _found(finding)

    return await runtime.db.write(work)


def _settle(tx: Tx, finding: Finding, state: findings.State, reason: str) -> None:
    if not findings.settle(tx, finding.id, state, reason):
        raise Settled(f"{finding.id} has just been settled by somebody else")


async def claim(
    runtime: Runtime,
    id: str,
    options: opt.Options | None = None,
    supplies: Supplies | None = None,
    instruction: str = "",
) -> Driver:
    """Starts a session from a finding. The claim and the session are one commit."""
    finding, loop, answered = await runtime.db.read(_context, id)
    kept: Any = {k: v for k, v in (loop.options if loop else {}).items() if k in CLAIM_OPTIONS}
    prompt = Message(briefing.for_claim(finding, loop, answered, instruction))
    cwd, given = finding.cwd or (loop.cwd if loop else None), opt.merged(kept, options or {})
    run = await starting.draft(runtime, prompt, None, cwd, given, supplies or Supplies())
    run = run._replace(title=finding.text)
    return await starting.begin(runtime, run, lambda tx: _settle(tx, finding, "claimed", run.id))


def _context(tx: Tx, id: str) -> tuple[Finding, Loop | None, str]:
    finding, loop = _finding(tx, id), None
    with suppress(UsageError, StoreError):
        loop = loop_in(loops.find(tx, finding.loop))
    firing = firings.get(tx, finding.firing)
    return finding, loop, firing.text if firing else ""
