"""A firing of the loop that follows a pull request.

Each firing looks at the pull request, and does the first thing that is due: it ends the loop,
pushes a fix, or starts a round. A round is a run, and what it was given is noted in the commit that
starts it, so nothing is given twice.
"""

import asyncio
import os
import time
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.core.errors import SessionBusy, Settled, TreadleError, UsageError
from treadle.core.events import Message
from treadle.core.grant import Ceiling, RunSettings
from treadle.core.mail import Say
from treadle.core.text import counted, dollars, one_line
from treadle.goals.protected_files import Baseline, differences
from treadle.goals.protection import BASELINE
from treadle.loops import briefing, findings, queue, tables
from treadle.loops.definition import FORGE_VARIABLES, Loop
from treadle.loops.follow import Allowance
from treadle.loops.follow.setup import refuse_unless_followable, resolve_alerts
from treadle.loops.recipes.build_loop import credential_denials
from treadle.loops.tables import Firing
from treadle.pull_requests import PUBLICATION, SEEN, Publication, records
from treadle.pull_requests.branches import own_branch
from treadle.pull_requests.commits import advance_branch, merge_of_others
from treadle.pull_requests.feedback import Feedback, Item, read_feedback
from treadle.pull_requests.forge import ForgeError, is_outage
from treadle.pull_requests.publish import Request, forge_of, publish
from treadle.pull_requests.remotes import Remote, reaching
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.outages import ALERT_SECONDS
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import path_of_loop
from treadle.sessions import lease, start, steer, variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.settings import options as opt
from treadle.store import log, sessions, spend
from treadle.store.database import Tx
from treadle.store.findings import latest, new_alert
from treadle.store.sessions import SessionRow
from treadle.util.redaction import Redactor
from treadle.work.history import read_history
from treadle.work.merging.evidence import read_evidence
from treadle.work.merging.refusals import Unproven
from treadle.work.merging.trial import as_options
from treadle.work.state import Work, describe_work
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees.merging import Conflict

MAX_FIRINGS_READ = 5000
# What does not fit waits for the next round.
MAX_NEWS_CHARS = 60_000
OUTAGE = "GitHub is out of reach"
IN_USE = "the session is in use"


async def advance(
    runtime: Runtime, loop: Loop, firing: Firing, caller: CallerResources
) -> Driver | str:
    """Takes a firing to its run. A string says why it has none."""
    row = await runtime.db.read(sessions.find, loop.session or "")
    if row.held or not row.finished:
        return IN_USE
    environment = await variables.for_new_run(runtime, working_directory(loop.cwd), caller, None)
    if not (publication := await runtime.db.read(records.read_publication, row.id)):
        raise UsageError(f"session {row.id} has no pull request", f"Run `treadle pr {row.id}`.")
    look = _Look(runtime, loop, firing, caller, row, environment, publication)
    try:
        outcome = await look.act()
    except SessionBusy:
        return IN_USE
    except Settled as error:
        return error.message
    except UsageError as error:
        if not is_outage(error):
            raise
        # A failure would make the loop back off, for up to a day.
        if firing.at - (began := await runtime.db.read(_outage_began, firing)) >= ALERT_SECONDS:
            text = f"{OUTAGE}, and the loop keeps trying: {error.message}"
            await look.tell(f"{OUTAGE} {began:.0f}", text)
        return environment.clean_text(f"{OUTAGE}: {error.message}")
    await runtime.db.write(resolve_alerts, loop.name, OUTAGE)
    return outcome


async def stop_round_if_closed(runtime: Runtime, loop: Loop, caller: CallerResources) -> None:
    """Stops a parked round whose pull request has closed, so that the next firing ends the loop."""
    row = await runtime.db.read(sessions.find, loop.session or "")
    publication = await runtime.db.read(records.read_publication, row.id)
    if row.held or row.finished or not (publication and _is_round(row, loop)):
        return
    environment = await variables.for_new_run(runtime, working_directory(loop.cwd), caller, None)
    forge = forge_of(publication.destination, environment)
    if (await asyncio.to_thread(forge.get, f"pulls/{publication.number}"))["state"] == "closed":
        await steer.stop(runtime, row.id, run=row.run)


def _is_round(row: SessionRow, loop: Loop) -> bool:
    return spend.loop_of(row.settings.budget) == loop.name


def _outage_began(tx: Tx, firing: Firing) -> float:
    began = firing.at
    for each in tables.latest_firings(tx, firing.loop, MAX_FIRINGS_READ):
        if each.id != firing.id and each.outcome != "skipped":
            if not each.text.startswith(OUTAGE):
                break
            began = each.at
    return began


class _Look(NamedTuple):
    """One firing's look at the pull request."""

    runtime: Runtime
    loop: Loop
    firing: Firing
    caller: CallerResources
    row: SessionRow
    environment: RunEnvironment
    publication: Publication

    async def act(self) -> Driver | str:
        runtime, row, publication = self.runtime, self.row, self.publication
        if not publication.number:
            return "the pull request is not open yet"
        forge = forge_of(publication.destination, self.environment)
        pull = await asyncio.to_thread(forge.get, f"pulls/{publication.number}")
        if pull["state"] == "closed":
            return await self._finish(pull)
        work = await describe_work(runtime, row.id)
        if work.state == "discarded":
            return "the work is discarded"
        # `gc` removes a branch whose commits the user has in another.
        last, is_pushed = publication.pushes[-1], not work.tree or publication.has(work.tree)
        # The latest run is a round, which has come since the last push and still stands.
        is_ours = _is_round(row, self.loop) and row.run > last.run and not work.undone
        seen, refusals = await runtime.db.read(records.read_seen, row.id), []
        if is_pushed and publication.described == last.commit:
            await runtime.db.write(resolve_alerts, self.loop.name, "unpushed")
        elif (is_pushed or is_ours) and (pushed := await self._push(work, seen)):
            if isinstance(pushed, str):
                return pushed
            refusals.append(pushed)
        if is_pushed and is_ours and row.status == "completed":
            await self.tell(
                f"answer {row.run}", f"The session changed nothing, and says: {row.text}"
            )
        earlier = {push.commit for push in publication.pushes} - {last.commit}
        feedback = await asyncio.to_thread(read_feedback, forge, pull, seen, earlier)
        await self._pass_over(feedback)
        if not (items := [*refusals, *feedback.items]):
            return "nothing is new"
        if not (is_pushed or is_ours):
            return await self.tell(
                f"unpushed {work.tree[:12]}",
                "There is news, which waits since the session has work of yours that is not "
                f"pushed. `treadle pr {row.id}` pushes it.",
            )
        return await self._start_round(items, is_pushed=is_pushed)

    async def tell(self, key: str, text: str) -> str:
        """Files an alert, once for each key, and returns its text."""
        text = self.environment.clean_text(f"{self.publication.url}: {text}")
        alert = new_alert(self.loop.name, key, text[: queue.MAX_TEXT_CHARS].replace("\0", ""))
        alert = replace(alert, firing=self.firing.id, session=self.row.id, cwd=self.loop.cwd)

        def file(tx: Tx) -> None:
            if not _was_told(tx, self.loop.name, key):
                findings.file(tx, alert)

        await self.runtime.db.write(file)
        return text

    async def _finish(self, pull: dict[str, Any]) -> str:
        runtime, name = self.runtime, self.loop.name
        note = records.merged_note(self.publication, pull) if pull["merged"] else None
        said = f"the pull request is {'merged' if note else 'closed'}, so the loop is removed"

        def finish(tx: Tx) -> None:
            lease.append(tx, self.row.id, note or SEEN.event([], said))
            resolve_alerts(tx, name)
            queue.end_firing(tx, self.firing.id, "quiet", said, time.time())
            tables.delete_loop(tx, name)
            path_of_loop(runtime.home, name).unlink(missing_ok=True)

        await runtime.db.write(finish)
        return said

    async def _push(self, work: Work, seen: Container[str]) -> str | Item | None:
        """Pushes a verified fix, and says so.

        A refusal that the session can mend is returned as news, once for each tree. The inbox is
        told of any other.
        """
        id, key = self.row.id, f"unpushed {work.tree[:12]} {self.row.run}"
        if await self.runtime.db.read(_was_told, self.loop.name, key):
            return None
        reason = f"it is {work.text}"
        is_pushed = self.publication.has(work.tree)
        if is_pushed or (work.state == "verified" and work.run_status == "completed"):
            request = Request(expect=work.version, unreviewed=True)
            try:
                done = await publish(self.runtime, id, self.environment, request)
                return "\n".join([str(done), *done.notices])
            except (SessionBusy, Settled, ForgeError):
                raise
            except TreadleError as error:
                # A check's own output may speak of a connection.
                if isinstance(error, GitError) and is_outage(error):
                    raise
                reason, refusal = error.message, f"refusal:{work.tree}"
                is_news = isinstance(error, Unproven) and refusal not in seen
                if is_news and (await self.runtime.db.read(_used, self.loop)).left:
                    return Item(refusal, "Why your last change was not pushed", lambda: reason)
        elif self.row.status == "failed" and self.row.detached:
            # The inbox has the run's own alert.
            return None
        how = f"`treadle diff {id}` shows the work, and `treadle pr {id}` pushes it."
        await self.tell(key, f"A fix was not pushed: {reason}\n{how}")
        return None

    async def _pass_over(self, feedback: Feedback) -> None:
        for key, name in feedback.unknown.items():
            await self.tell(
                key,
                f"A comment by {one_line(name)} was not given to the session: GitHub tells only "
                "those with write access who else has it.",
            )
        if others := feedback.ignored | feedback.unknown:
            names = one_line(", ".join(sorted(set(others.values()))), 200)
            said = f"passed over {counted(len(others), 'comment')} by {names}: no write access"
            await self.runtime.db.write(lease.append, self.row.id, SEEN.event([*others], said))

    async def _start_round(self, items: list[Item], *, is_pushed: bool) -> Driver | str:
        runtime, loop, id = self.runtime, self.loop, self.row.id
        if not (used := await runtime.db.read(_used, loop)).left:
            return await self.tell(
                f"limit {Allowance.of(loop).since!r}",
                f"There is news, and the loop has had {counted(used.rounds, 'round')} and spent "
                f"{dollars(used.spent)}. `treadle pr {id} --follow` allows more.",
            )
        options = await self._options()
        model = options.get("model") or self.row.settings.model
        await refuse_unless_followable(runtime, self.row, self.environment, str(model))
        given, news = await asyncio.to_thread(self._quoted, items)
        baseline = None if is_pushed else await self._broken_baseline()
        try:
            # Others' changes to protected files would be taken for the session's.
            if not baseline:
                await self._take_in()
        except Conflict as conflict:
            return await self.tell(f"conflict {self.row.run}", str(conflict))
        run = await start.draft(runtime, Message(loop.prompt), id, None, options, self.caller)
        settings = _confined(run.settings, loop, self.environment.env, used.left)
        notes = [SEEN.event(given, f"round {used.rounds + 1} of {self.publication.url}")]
        if baseline:
            notes.append(BASELINE.event(replace(baseline, run=self.firing.budget)))

        def record(tx: Tx) -> None:
            now = tables.get_firing(tx, self.firing.id)
            if now is None or now.outcome != "checking":
                raise Settled(f"the firing of {loop.name} was called off")
            self._require_unchanged(tx)
            for note in notes:
                lease.append(tx, id, note)
            tables.update_firing(tx, self.firing.id, outcome="running", session=id, data="")

        # It is not the user who speaks, so no site that it names counts as one of their choosing.
        mail = [Say(news, source="runtime")]
        run = run._replace(settings=replace(settings, budget=self.firing.budget), mail=mail)
        return await start.begin(runtime, run, also=record)

    async def _broken_baseline(self) -> Baseline | None:
        """Returns the last round's baseline, if that round has left protected files changed.

        A new run would take them as it finds them, and so pass with them.
        """
        baseline = (await self.runtime.db.read(read_evidence, self.row)).baseline
        if not baseline or self.row.status == "completed":
            return None
        folders = Path(self.row.settings.cwd), baseline, Path(os.devnull)
        return baseline if await asyncio.to_thread(differences, *folders) else None

    def _require_unchanged(self, tx: Tx) -> None:
        now = sessions.find(tx, self.row.id)
        pushed = records.read_publication(tx, now.id)
        is_same = now.run == self.row.run and pushed and pushed.pushes == self.publication.pushes
        if now.held or not (now.finished and is_same):
            raise SessionBusy(f"session {now.id} is in use")

    def _quoted(self, items: list[Item]) -> tuple[list[str], str]:
        """Returns the keys of as many items as fit in one round, and their text."""
        redactor, parts = Redactor(self.environment.clean_text), dict[str, str]()
        for item in items:
            if sum(map(len, parts.values())) > MAX_NEWS_CHARS:
                break
            parts[item.key] = briefing.as_data(item.heading, redactor.text(item.text()))
        return [*parts], "\n\n".join(parts.values())

    async def _take_in(self) -> None:
        """Gives the session what others have pushed, which a failure or a comment may be about."""
        runtime, publication = self.runtime, self.publication
        worktree, where = own_branch(runtime.home, self.row), publication.destination
        assert worktree.origin
        git = reaching(open_checkout(worktree.origin), self.environment.env)
        remote = Remote(git, where.head_remote, for_pushes=True)
        head = await asyncio.to_thread(remote.tip, publication.branch)
        if head and not git.commit_id(worktree.ref):
            git.run("branch", "--no-track", worktree.branch, head)
            publication = replace(publication, taken_in=git.tree_id(head))
            await runtime.db.write(lease.append, self.row.id, PUBLICATION.event(publication))
        if not (worktree.ready and head):
            return
        async with lease.held(runtime, self.row.id, self._require_unchanged) as held:
            if merge := await asyncio.to_thread(merge_of_others, worktree, publication, head):
                if publication.has(git.tree_id(worktree.ref)):
                    publication = replace(publication, taken_in=git.tree_id(merge))
                note = PUBLICATION.event(publication, f"taking in {head[:12]}, which others pushed")
                await runtime.db.write(log.append, held, [note])
                await asyncio.to_thread(advance_branch, worktree, merge)

    async def _options(self) -> opt.Options:
        """The session's latest terms and its model, under whatever the user has given the loop."""
        terms = (await self.runtime.db.read(read_history, self.row.id)).terms
        # The daemon's variables may name another model.
        options = opt.merged(opt.carried_over(self.row.settings), {"preflight": False})
        if terms:
            options |= opt.validate_options(as_options(terms), "the checks")
        return opt.merged(options, opt.validate_options(self.loop.options, "the loop"))


def _was_told(tx: Tx, loop: str, key: str) -> bool:
    before = latest(tx, loop, key)
    return before is not None and before.state != "resolved"


class _Used(NamedTuple):
    rounds: int
    spent: float
    # The dollars that a further round may spend. With no round left, none.
    left: float


def _used(tx: Tx, loop: Loop) -> _Used:
    """Counts the rounds since the user last asked to follow, and what they are known to cost."""
    allowed, clauses = Allowance.of(loop), "WHERE loop = ? AND session IS NOT NULL AND at >= ?"
    rounds = tables.select_firings(tx, clauses, loop.name, allowed.since)
    spent = sum(spend.known_cost(tx, each.budget) for each in rounds)
    left = max(allowed.max_cost - spent, 0) if len(rounds) < allowed.max_rounds else 0
    return _Used(len(rounds), spent, left)


def _confined(usual: RunSettings, loop: Loop, env: Mapping[str, str], left: float) -> RunSettings:
    """Keeps a round in the sandbox, away from the forge's credentials, and within what is left."""
    closed = Ceiling(
        mode="auto", withheld=tuple(FORGE_VARIABLES), lasting_deny=credential_denials(env)
    )
    settings = usual.narrow(loop.ceiling).narrow(closed)
    limits = settings.grant.limits
    if limits.cost_usd:
        return settings.with_limits(replace(limits, cost_usd=min(limits.cost_usd, left)))
    # Unlike `cost_usd`, this refuses no model for want of a price.
    return settings.with_limits(replace(limits, default_cost_usd=left, uncapped=False))
