"""Pushes a session's work and opens its pull request, or brings that up to date.

Each step is on record before it is taken, and the remote says whether it was. So giving the command
again finishes one that was cut off, and repeats nothing.
"""

import asyncio
import itertools
from typing import Any, Literal

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import Settled, UsageError
from treadle.core.events import RunEnded
from treadle.core.text import counted, one_line, path_text
from treadle.pull_requests import PUBLICATION, Destination, Publication, Push, records
from treadle.pull_requests.branches import fetch_last_push, find_own_branch
from treadle.pull_requests.commits import find_ancestry, next_commit, renew_start
from treadle.pull_requests.description import harmless, title_of, unmentioning, with_receipt
from treadle.pull_requests.forge import Forge, ForgeRepository, automation_among
from treadle.pull_requests.receipt import read_activity, write_receipt
from treadle.pull_requests.redaction import redactor
from treadle.pull_requests.remotes import Remote, choose_destination, reaching
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.store.sessions import SessionRow
from treadle.work import PULL_REQUEST, PullRequest
from treadle.work.fleet import FetchedWork
from treadle.work.history import read_history
from treadle.work.leaks import leaking_files
from treadle.work.merging.proof import Prover, proving
from treadle.work.merging.refusals import Unproven, holding_credentials, next_steps
from treadle.work.merging.request import NOBODY, Audience, MergeRequest
from treadle.work.state import Work, describe_work
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import list_paths
from treadle.worktrees.message import from_block, without_block

MAX_NAMED = 5
# Workers push a session's own branch whether its run has passed or not.
FLEET_BRANCHES = "treadle-pr/"


class Request(Value, frozen=True, kw_only=True):
    draft: bool = False
    force: bool = False
    base: str | None = None
    # The `version` of the work that the user looked at.
    expect: str | None = None
    # No person has looked at this work.
    unreviewed: bool = False


class Published(Value, frozen=True):
    status: Literal["opened", "updated", "unchanged", "merged"]
    url: str
    number: int
    # The branch on the remote, the one that it is to be merged into, and the last commit pushed.
    branch: str
    base: str
    commit: str
    # What the user would not expect.
    notices: list[str]
    # The loop that follows the pull request, if one was asked for.
    loop: str | None = None

    def __str__(self) -> str:
        said = {"unchanged": "nothing new for", "merged": "already merged:"}
        about = f"pull request #{self.number}, {self.branch} into {self.base}"
        return f"{said.get(self.status, self.status)} {about}"


async def publish(
    runtime: Runtime,
    session: str,
    environment: RunEnvironment,
    request: Request,
    to: Audience = NOBODY,
) -> Published:
    """Publishes the work, with the credentials that `environment` has."""
    row = await runtime.db.read(sessions.find, session)
    if isinstance(worktree := await find_own_branch(runtime, row), FetchedWork):
        publication = await runtime.db.read(records.read_publication, row.id)
        await asyncio.to_thread(fetch_last_push, worktree, publication, environment)
    if request.base is not None and not (request.base and request.base.isprintable()):
        raise UsageError(f"{request.base[:80]!r} cannot name a branch")
    wanted = MergeRequest(squash=True, force=request.force, expect=request.expect)
    try:
        async with proving(runtime, row.id, wanted, to, "pull request") as prover:
            row = await runtime.db.read(sessions.find, row.id)
            return await _Publisher(runtime, row, prover, environment, request, to).publish()
    except Unproven as error:
        # A merge's next steps would merge the work.
        mend = "Nothing was pushed. Have the session mend it"
        hint = error.hint.replace(next_steps(row.id), f"{mend}, or push it as it is with --force.")
        hint = hint.replace(next_steps(row.id, force=False), f"{mend}.")
        why = {"protected": error.protected, "of_message": error.of_message}
        raise Unproven(error.message, hint, **why) from None


def forge_of(where: Destination, environment: RunEnvironment) -> Forge:
    return Forge(ForgeRepository.parse(where.repository), environment.env)


class _Publisher:
    def __init__(
        self,
        runtime: Runtime,
        row: SessionRow,
        prover: Prover,
        environment: RunEnvironment,
        request: Request,
        to: Audience,
    ) -> None:
        self._runtime, self._row, self._prover = runtime, row, prover
        self._environment, self._request = environment, request
        # Ssh may ask for a key's passphrase.
        self._git = replace(reaching(prover.git, environment.env), prompts=to.prompts)
        folders = [prover.worktree.path, prover.git.folder]
        self._redact = redactor(environment.clean_text, environment.env, folders, runtime.home)
        self._notices: list[str] = []
        self._changed = False

    @property
    def _worktree(self) -> Worktree:
        return self._prover.worktree

    async def publish(self) -> Published:
        runtime, id = self._runtime, self._row.id
        work = await describe_work(runtime, id)
        await self._prover.tell_if_moved()
        publication = await runtime.db.read(records.read_publication, id)
        merged = publication.merged if publication else None
        if publication:
            publication = await self._settle(publication)
        if publication and not (publication.pushes or publication.number):
            # Nothing has reached the remote, and the user may since have chosen another.
            where, _ = await asyncio.to_thread(choose_destination, self._git, self._request.base)
            publication = publication if where == publication.destination else None
        if publication and (pull := await self._pull_of(publication)):
            if pull["merged"]:
                merged = records.merged_push(publication, pull)
                if merged is None or work.tree in ("", merged.tree):
                    if work.state != "merged":
                        await self._prover.note(records.merged_note(publication, pull))
                    return self._result("merged", publication)
                self._notices.append(f"{publication.url} is merged, so this is a new one.")
            elif pull["state"] == "closed" and not self._request.force:
                hint = "Nothing was pushed. Reopen it, or open a new one with --force."
                raise UsageError(f"the pull request {publication.url} is closed", hint)
            # A person may have given it another base.
            where = replace(publication.destination, base=pull["base"]["ref"])
            is_open = pull["state"] == "open"
            publication = replace(publication, destination=where) if is_open else None
        has_branch = bool(publication and publication.pushes)
        if work.state == "merged" and publication and publication.has(work.tree):
            self._notices.append(f"The work is also {work.text}.")
        elif work.state == "merged" or (work.state == "empty" and not has_branch) or not work.tree:
            hint = f"Its work is {work.text}."
            raise UsageError(f"session {id} has nothing for a pull request", hint)
        publication = publication or await asyncio.to_thread(self._choose_branch, merged)
        if self._request.base not in (None, base := publication.destination.base):
            raise UsageError(f"the pull request is for {base}", "Change its base on GitHub.")
        publication = await self._push(publication, work)
        return await self._describe(publication)

    def _forge(self, publication: Publication) -> Forge:
        return forge_of(publication.destination, self._environment)

    def _head_remote(self, where: Destination) -> Remote:
        return Remote(self._git, where.head_remote, for_pushes=True)

    async def _pull_of(self, publication: Publication) -> dict[str, Any] | None:
        if not publication.number:
            return None
        return dict(
            await asyncio.to_thread(self._forge(publication).get, f"pulls/{publication.number}")
        )

    async def _settle(self, publication: Publication) -> Publication:
        """Finds out what a process that was cut off has done, and records it."""
        if (pending := publication.pending) and await self._has_arrived(publication, pending):
            publication = await self._pushed(publication, pending)
        if not publication.number:
            found = await asyncio.to_thread(self._forge(publication).pull_for, publication.head)
            publication = await self._opened(publication, found) if found else publication
        return publication

    async def _has_arrived(self, publication: Publication, push: Push) -> bool:
        git, remote = self._git, self._head_remote(publication.destination)
        head = await asyncio.to_thread(remote.tip, publication.branch)
        return bool(head and git.commit_id(push.commit) and git.is_ancestor(push.commit, head))

    def _choose_branch(self, merged: Push | None) -> Publication:
        """Finds a name on the remote that is free, or that the user has pushed this work to."""
        git, worktree = self._git, self._worktree
        where, notices = choose_destination(git, self._request.base)
        self._notices += notices
        first = FLEET_BRANCHES + self._row.id if self._row.fleet else worktree.branch
        for number in itertools.count(1):
            name = first + (f"-{number}" if number > 1 else "")
            publication = Publication(where, name, merged=merged)
            forge = self._forge(publication)
            url, head = forge.pull_for(publication.head), self._head_remote(where).tip(name)
            if not (url or head):
                break
            if merged or not head or not git.is_ancestor(head, worktree.ref):
                continue
            is_open = not url or forge.get(f"pulls/{_number_in(url)}")["state"] == "open"
            if is_open and not git.is_ancestor(head, "HEAD"):
                break
        return publication

    async def _push(self, publication: Publication, work: Work) -> Publication:
        """Pushes what is new, if anything is."""
        if publication.has(work.tree) and publication.number:
            return publication
        remote = self._head_remote(publication.destination)
        head = await asyncio.to_thread(remote.tip, publication.branch)
        if head and publication.has(work.tree):
            return publication
        push = publication.pending
        if not (push and self._can_send(push, head, work)):
            push = await self._prove(publication, head, work)
            publication = replace(publication, pending=push)
            await self._prover.note(PUBLICATION.event(publication))
        await asyncio.to_thread(renew_start, self._worktree)
        if push.commit != head:
            await self._send(publication, push, head)
        return await self._pushed(publication, push)

    def _can_send(self, pending: Push, head: str | None, work: Work) -> bool:
        """Whether the commit of an earlier try is still the one to push, with no further proof."""
        git, now = self._git, (work.tree, self._row.run, self._request.force)
        if (pending.tree, pending.run, pending.forced) != now:
            return False
        is_tip = pending.commit == git.commit_id(self._worktree.ref)
        return is_tip and (not head or git.is_ancestor(head, pending.commit))

    async def _prove(self, publication: Publication, head: str | None, work: Work) -> Push:
        """Makes the next commit, through the user's hooks and signing, and has it checked."""
        git, prover, where = self._git, self._prover, publication.destination
        if not (base := await asyncio.to_thread(Remote(git, where.remote).tip, where.base)):
            hint = "Push it, or name another with --base."
            raise UsageError(f"{where.remote} has no branch {where.base}", hint)
        # If somebody has deleted the branch, it begins again.
        about = (git, self._worktree, publication if head else replace(publication, pushes=()))
        ancestry = await asyncio.to_thread(find_ancestry, *about, base, head)
        found = await prover.candidate((*ancestry.private, head or ancestry.shared)[0])
        await prover.refuse_unfit(found._replace(conflicts=()))
        made = (self._row.run, self._request.force, work.run_status)
        filtered = git.edited_tree(found.work_tree, found.converted)
        wanted = await asyncio.to_thread(next_commit, *about, ancestry, filtered)
        parent, *also = wanted.parents
        if not (changes := git.tree_changes(parent, wanted.tree)):
            if head is None:
                hint = f"{where.remote}'s {where.base} has all of it already."
                raise UsageError(f"session {self._row.id} has nothing for a pull request", hint)
            return Push(head, work.tree, *made)
        if (risky := automation_among(changes)) and self._request.unreviewed:
            raise UsageError(f"GitHub would run {path_text(risky[0])} unreviewed")
        await asyncio.to_thread(self._refuse_leaks, parent, wanted.tree)
        found = found._replace(onto=parent, tree=wanted.tree, conflicts=())
        message = await prover.answered_message() or wanted.message
        proven = await prover.prove(found, also, unmentioning(self._redact(message)))
        if proven.proof == "unchecked" and self._request.unreviewed:
            raise UsageError(f"the commit is {proven.text}")
        if subjects := ancestry.left_out:
            named = "; ".join(one_line(path_text(each), 60) for each in subjects[:MAX_NAMED])
            self._notices.append(
                f"Left out {counted(len(subjects), 'commit')} of yours that {where.remote}'s "
                f"{where.base} lacks: {named}{'; …' * (len(subjects) > MAX_NAMED)}"
            )
        if found.left:
            self._notices.append(f"Still only in the worktree: {list_paths(found.left)}")
        if work.strays:
            self._notices.append(f"These new files look stray: {list_paths(work.strays)}")
        return Push(proven.commit, proven.tree, *made)

    def _refuse_leaks(self, parent: str, tree: str) -> None:
        secrets, keys = self._environment.secrets, self._environment.models.secrets()
        if paths := leaking_files(self._git, parent, tree, secrets, keys):
            raise Unproven(
                holding_credentials(paths),
                "Nothing was pushed. Have the session take it out. If it is no secret, push "
                f"{self._worktree.branch} with git first.",
            )

    async def _send(self, publication: Publication, push: Push, head: str | None) -> None:
        where, nothing = publication.destination, "0" * len(push.commit)
        remote, url = self._head_remote(where), f"https://{where.head_repository}.git"
        ours, theirs = f"refs/heads/{self._worktree.branch}", f"refs/heads/{publication.branch}"
        update = f"{ours} {push.commit} {theirs} {head or nothing}"
        await self._prover.run_push_hook(push.commit, (remote.name, url), update)
        try:
            await asyncio.to_thread(remote.upload_large_files, push.commit)
            await asyncio.to_thread(remote.push, push.commit, publication.branch)
        except GitError as error:
            # The git of a process that was killed may have come first.
            if await self._has_arrived(publication, push):
                return
            if await asyncio.to_thread(remote.tip, publication.branch) != head:
                hint = "Nothing was pushed. Try again, and the commit goes on top of theirs."
                raise Settled(f"somebody has just pushed to {publication.branch}", hint) from None
            raise GitError(self._redact(error.message), "Nothing was pushed.") from None

    async def _pushed(self, publication: Publication, push: Push) -> Publication:
        pushes = (*publication.pushes, push)
        publication = replace(publication, pushes=pushes, pending=None, taken_in="")
        where = f"{publication.destination.head_remote}'s {publication.branch}"
        await self._note(publication, f"pushed {push.commit[:12]} to {where}")
        return publication

    async def _opened(self, publication: Publication, url: str) -> Publication:
        publication = replace(publication, url=url, number=_number_in(url))
        await self._note(publication, f"pull request: {url}")
        return publication

    async def _note(self, publication: Publication, text: str) -> None:
        self._changed, last = True, publication.last
        shown = PullRequest(publication.url, publication.number, last.tree if last else "")
        also = [PULL_REQUEST.event(shown)] if publication.url else []
        await self._prover.note(PUBLICATION.event(publication, text), *also)

    async def _describe(self, publication: Publication) -> Published:
        """Opens the pull request, or renews its receipt."""
        db, git, forge = self._runtime.db, self._git, self._forge(publication)
        push, is_new = publication.pushes[-1], not publication.number
        activity = await db.read(read_activity, self._row.id)
        history = await db.read(read_history, self._row.id)
        tree = git.tree_id(push.commit)
        receipt = await asyncio.to_thread(
            write_receipt, activity, history, push, tree, self._redact
        )
        if is_new:
            first = publication.pushes[0].commit
            message = git.text("log", "-1", "--no-show-signature", "--format=%B", first)
            subject, _, summary = self._redact(message).partition("\n")
            if not summary.strip():
                summary = self._redact(await db.read(_answer_for, self._row.id, subject))
            body = with_receipt(harmless(summary), receipt)
            assert body
            about = (publication.head, publication.destination.base, title_of(subject), body)
            url = await asyncio.to_thread(forge.open_once, *about, draft=self._request.draft)
            publication = await self._opened(publication, url)
        # It is read at the last moment, since GitHub cannot refuse a write that is stale.
        before = ((await self._pull_of(publication)) or {})["body"] or ""
        if (body := with_receipt(before, receipt)) is None:
            self._notices.append("The description has no room for the new receipt.")
        elif body != before:
            await asyncio.to_thread(forge.set_description, publication.number, body)
            self._changed = True
        if publication.described != push.commit:
            await self._prover.note(PUBLICATION.event(replace(publication, described=push.commit)))
        status: Any = "opened" if is_new else "updated" if self._changed else "unchanged"
        return self._result(status, publication)

    def _result(self, status: Any, publication: Publication) -> Published:
        last, base = publication.last, publication.destination.base
        about = (publication.url, publication.number, publication.branch, base)
        return Published(status, *about, last.commit if last else "", self._notices)


def _answer_for(tx: Tx, session: str, subject: str) -> str:
    """Returns what the model said beside the message with that subject, or else at its last ending.

    An answer with no such message is what the commit's own was made from, so it adds nothing.
    """
    records = in_effect(select_events(tx, session, ("run_ended", "rewound"), ()))
    endings = (record.event for record in records if isinstance(record.event, RunEnded))
    answers = [it.text for it in endings if it.status == "completed" and from_block(it.text)]
    own = [answer for answer in answers if from_block(answer) == subject] or answers[-1:]
    return without_block(own[0]) if own else ""


def _number_in(url: str) -> int:
    return int(url.rpartition("/")[2])
