"""The loop that follows a session's pull request, and gives the session what is new there.

Each firing looks at the pull request, and does the first thing that is due: it ends the loop,
pushes a fix, or starts a round. A round is a run, and what it was given is noted in the commit that
starts it, so nothing is given twice.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.core.errors import SessionBusy, Settled, TreadleError, UsageError
from treadle.core.events import Message
from treadle.core.grant import Ceiling, RunSettings
from treadle.core.mail import Say
from treadle.core.text import counted, dollars, one_line
from treadle.jobs.sandbox.detection import Missing
from treadle.loops import briefing, findings, operations, queue, tables
from treadle.loops.definition import FOLLOWS, FORGE_VARIABLES, Loop, decode_loop
from treadle.loops.recipes.build_loop import credential_denials
from treadle.loops.schedule import Every
from treadle.loops.tables import Firing
from treadle.pull_requests import PUBLICATION, SEEN, Publication, records
from treadle.pull_requests.commits import advance_branch, merge_of_others
from treadle.pull_requests.feedback import Feedback, read_feedback
from treadle.pull_requests.forge import ForgeError, is_outage
from treadle.pull_requests.publish import Published, Request, forge_of, own_branch, publish
from treadle.pull_requests.remotes import Remote, reaching
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.outages import ALERT_SECONDS
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import path_of_loop, save
from treadle.sandbox.availability import Sandboxes
from treadle.sessions import lease, start, variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.settings import options as opt
from treadle.store import log, sessions, spend
from treadle.store.database import Tx
from treadle.store.findings import latest, new_alert, select
from treadle.store.sessions import TEAM, SessionRow
from treadle.util.files import digest
from treadle.util.redaction import Redactor
from treadle.work.history import read_history
from treadle.work.merging.trial import as_options
from treadle.work.state import Work, describe_work
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees.merging import Conflict

EVERY_SECONDS = 120
MAX_FIRINGS_READ = 5000
MAX_ROUNDS = 10
MAX_COST_USD = 10.0
# What does not fit waits for the next round.
MAX_NEWS_CHARS = 60_000
OUTAGE = "GitHub is out of reach"
# The label that holds the time from which rounds and spending count.
SINCE = "since"


async def refuse_unless_followable(
    runtime: Runtime, row: SessionRow, environment: RunEnvironment
) -> None:
    """Refuses a session that could not be given a round, or whose commands could read the token."""
    if row.parent or row.kind == TEAM or row.fleet:
        hint = "Leave out --follow."
        raise UsageError("a child, a team's task or a run on the fleet cannot be followed", hint)
    found = await runtime.shared(Sandboxes).find()
    if isinstance(found, Missing) or not environment.config.sandbox.enabled:
        raise UsageError(
            "--follow needs the sandbox, which keeps GitHub's token from the model's commands",
            "`treadle doctor` says how to get it.",
        )


async def begin_following(
    runtime: Runtime, row: SessionRow, environment: RunEnvironment, published: Published
) -> Published:
    """Adds the loop, or gives the one that is there new rounds and these variables."""
    from treadle.daemon.client import ensure_daemon, offer_environment

    words = re.sub(r"[^a-z0-9._-]+", "-", row.id.lower())
    name = f"pr-{words}" if words == row.id and len(words) < 40 else f"pr-{digest(row.id, 12)}"
    labels = {FOLLOWS: published.url, SINCE: repr(time.time())}
    caller = CallerResources(env=environment.env)
    if await runtime.db.read(_follows, name, row.id):
        before = await operations.definition_of(runtime, name)
        await operations.edit(runtime, replace(before, labels=labels), caller)
        record = replace(await variables.capture(environment), loop=name)
        await asyncio.to_thread(save, path_of_loop(runtime.home, name), record)
        await operations.resume(runtime, name)
        await runtime.db.write(_resolve_alerts, name)
    else:
        loop = Loop(
            name=name,
            prompt=briefing.template("follow"),
            cwd=row.settings.project,
            trigger=Every(EVERY_SECONDS),
            session=row.id,
            labels=labels,
        )
        await operations.add(runtime, loop, caller)
    await ensure_daemon(runtime.home, environment.env)
    await offer_environment(runtime)
    said = [f"The loop {name} follows it, for {MAX_ROUNDS} rounds or ${MAX_COST_USD:g}."]
    terms = (await runtime.db.read(read_history, row.id)).terms
    if not (terms and (terms.until or terms.goal)):
        said.append("The session has no check, so each fix waits for you in the inbox.")
    return replace(published, loop=name, notices=[*published.notices, *said])


def _follows(tx: Tx, name: str, session: str) -> bool:
    loop = decode_loop(row) if (row := tables.get_loop(tx, name)) else None
    return bool(loop and FOLLOWS in loop.labels and loop.session == session)


def _resolve_alerts(tx: Tx, loop: str, prefix: str = "") -> None:
    for alert in select(tx, "WHERE loop = ? AND kind = 'alert' AND state = 'open'", loop):
        if alert.key.startswith(prefix):
            findings.settle(tx, alert.id, "resolved", "")


async def advance(
    runtime: Runtime, loop: Loop, firing: Firing, caller: CallerResources
) -> Driver | str:
    """Takes a firing to its run. A string says why it has none."""
    row = await runtime.db.read(sessions.find, loop.session or "")
    if row.held or not row.finished:
        return "the session is in use"
    environment = await variables.for_new_run(runtime, working_directory(loop.cwd), caller, None)
    if not (publication := await runtime.db.read(records.read_publication, row.id)):
        raise UsageError(f"session {row.id} has no pull request", f"Run `treadle pr {row.id}`.")
    look = _Look(runtime, loop, firing, caller, row, environment, publication)
    try:
        outcome = await look.act()
    except SessionBusy:
        return "the session is in use"
    except UsageError as error:
        if not is_outage(error):
            raise
        # A failure would make the loop back off, for up to a day.
        if firing.at - (began := await runtime.db.read(_outage_began, firing)) >= ALERT_SECONDS:
            text = f"{OUTAGE}, and the loop keeps trying: {error.message}"
            await look.tell(f"{OUTAGE} {began:.0f}", text)
        return environment.clean_text(f"{OUTAGE}: {error.message}")
    await runtime.db.write(_resolve_alerts, loop.name, OUTAGE)
    return outcome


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
        is_round = spend.loop_of(row.settings.budget) == self.loop.name
        is_ours = is_round and row.run > last.run and not work.undone
        if is_pushed and publication.described == last.commit:
            await runtime.db.write(_resolve_alerts, self.loop.name, "unpushed")
        elif (is_pushed or is_ours) and (pushed := await self._push(work)):
            return pushed
        if is_pushed and is_ours and row.status == "completed":
            await self.tell(
                f"answer {row.run}", f"The session changed nothing, and says: {row.text}"
            )
        seen = await runtime.db.read(records.read_seen, row.id)
        feedback = await asyncio.to_thread(read_feedback, forge, pull, seen)
        await self._pass_over(feedback)
        if not feedback.items:
            return "nothing is new"
        if not (is_pushed or is_ours):
            return await self.tell(
                f"unpushed {work.tree[:12]}",
                "There is news, which waits since the session has work of yours that is not "
                f"pushed. `treadle pr {row.id}` pushes it.",
            )
        return await self._start_round(feedback)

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
            _resolve_alerts(tx, name)
            queue.end_firing(tx, self.firing.id, "quiet", said, time.time())
            tables.delete_loop(tx, name)
            path_of_loop(runtime.home, name).unlink(missing_ok=True)

        await runtime.db.write(finish)
        return said

    async def _push(self, work: Work) -> str:
        """Pushes a verified fix. If it cannot, it tells the inbox, and returns ""."""
        id, key = self.row.id, f"unpushed {work.tree[:12]} {self.row.run}"
        if await self.runtime.db.read(_was_told, self.loop.name, key):
            return ""
        reason = f"it is {work.text}"
        is_pushed = self.publication.has(work.tree)
        if is_pushed or (work.state == "verified" and work.run_status == "completed"):
            request = Request(expect=work.version, unreviewed=True)
            try:
                return str(await publish(self.runtime, id, self.environment, request))
            except (SessionBusy, Settled, ForgeError):
                raise
            except TreadleError as error:
                # A check's own output may speak of a connection.
                if isinstance(error, GitError) and is_outage(error):
                    raise
                reason = error.message
        elif self.row.status == "failed" and self.row.detached:
            # The inbox has the run's own alert.
            return ""
        how = f"`treadle diff {id}` shows the work, and `treadle pr {id}` pushes it."
        await self.tell(key, f"A fix was not pushed: {reason}\n{how}")
        return ""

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

    async def _start_round(self, feedback: Feedback) -> Driver | str:
        runtime, loop, id = self.runtime, self.loop, self.row.id
        rounds, spent = await runtime.db.read(_used, loop)
        if rounds >= MAX_ROUNDS or spent >= MAX_COST_USD:
            return await self.tell(
                f"limit {loop.labels[SINCE]}",
                f"There is news, and the loop has had {counted(rounds, 'round')} and spent "
                f"{dollars(spent)}. `treadle pr {id} --follow` allows as much again.",
            )
        await refuse_unless_followable(runtime, self.row, self.environment)
        given, news = await asyncio.to_thread(self._quoted, feedback)
        try:
            await self._take_in()
        except Conflict as conflict:
            return await self.tell(f"conflict {self.row.run}", str(conflict))
        run = await start.draft(
            runtime, Message(loop.prompt), id, None, await self._options(), self.caller
        )
        settings = _confined(run.settings, loop, self.environment.env, MAX_COST_USD - spent)
        note = SEEN.event(given, f"round {rounds + 1} of {self.publication.url}")

        def record(tx: Tx) -> None:
            now = tables.get_firing(tx, self.firing.id)
            if now is None or now.outcome != "checking":
                raise Settled(f"the firing of {loop.name} was called off")
            self._require_unchanged(tx)
            lease.append(tx, id, note)
            tables.update_firing(tx, self.firing.id, outcome="running", session=id, data="")

        # It is not the user who speaks, so no site that it names counts as one of their choosing.
        mail = [Say(news, source="runtime")]
        run = run._replace(settings=replace(settings, budget=self.firing.budget), mail=mail)
        return await start.begin(runtime, run, also=record)

    def _require_unchanged(self, tx: Tx) -> None:
        now = sessions.find(tx, self.row.id)
        pushed = records.read_publication(tx, now.id)
        is_same = now.run == self.row.run and pushed and pushed.pushes == self.publication.pushes
        if now.held or not (now.finished and is_same):
            raise SessionBusy(f"session {now.id} is in use")

    def _quoted(self, feedback: Feedback) -> tuple[list[str], str]:
        """Returns the keys of as many items as fit in one round, and their text."""
        redactor, parts = Redactor(self.environment.clean_text), dict[str, str]()
        for item in feedback.items:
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


def _used(tx: Tx, loop: Loop) -> tuple[int, float]:
    """Counts the rounds since the user last asked to follow, and what they are known to cost."""
    clauses = "WHERE loop = ? AND session IS NOT NULL AND at >= ?"
    rounds = tables.select_firings(tx, clauses, loop.name, float(loop.labels[SINCE]))
    return len(rounds), sum(spend.known_cost(tx, each.budget) for each in rounds)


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
