"""A review's part in its run: the copy, the diff, and the tool that takes the findings."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from treadle.core import events as ev
from treadle.core.errors import StoreError, ToolError, UsageError
from treadle.core.grant import Action, Verdict
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.mail import Say
from treadle.core.next_action import open_jobs
from treadle.review import ASKED_IN, GUIDANCE, SUBJECT, SUBMITTED
from treadle.review.copies import make_copy, removal_lock, remove_copy
from treadle.review.findings import SubmitReview, render
from treadle.review.patch import PAGE_CHARS, describe_change, pages_of
from treadle.runtime.feature import ReportingTool
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.masking import Masking
from treadle.runtime.session import Session
from treadle.sandbox.credentials import Credentials
from treadle.store import mailbox, sessions
from treadle.store.database import Tx
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments
from treadle.util.redaction import Redactor
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.worktrees.feature import WorktreeFeature, list_paths, worktree_for

DIFF_GIVEN = Note[bool]("review.diff_given")
# The number of the run, and how often it has been reminded to submit.
REMINDERS = Note[tuple[int, int]]("review.reminders")
MAX_REMINDERS = 2
REMINDER = "Only `submit_review` counts. Call it now, with an empty list if you found nothing."
TOLD = "The user had a reviewer examine {}. Act on this only if they ask you to."
GUIDED = "The user gives these instructions. Where they disagree, the later one wins."


class PageArguments(Arguments):
    page: Annotated[int, Meta(ge=1)]


class ReadDiff(ReportingTool[PageArguments]):
    name = "read_diff"
    description = "Read a page of the diff that is under review."
    arguments = PageArguments

    def __init__(self, reviewing: "Reviewing") -> None:
        self._reviewing = reviewing

    def summary(self, args: PageArguments) -> str:
        return f"page {args.page}"

    async def run(self, args: PageArguments, intent: ev.Intent, context: Context) -> Outcome:
        return Outcome(await self._reviewing.page(args.page))


class Reviewing(WorktreeFeature):
    """Takes the place of the worktree's own feature: this copy is never committed, and goes."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, worktree_for(session.runtime.home, session.id))
        if (subject := SUBJECT.get(session.state.settings)) is None:
            raise UsageError(f"the record of review {session.id} is damaged", "Start a new review.")
        self._subject = subject
        self._pages: list[str] = []

    async def open(self) -> None:
        async with removal_lock(self._worktree):
            self.session.cwd.mkdir(parents=True, exist_ok=True)
        if not self.session.state.run.closing:
            await self._prepare_copy()

    async def _prepare_copy(self) -> None:
        worktree, project = self._worktree, Path(self.session.state.settings.project)
        if not worktree.ready:
            await asyncio.to_thread(make_copy, worktree, project, self._subject.commit)
        if not worktree.copy:
            await self._populate()

    def tools(self) -> Sequence[Tool[Any]]:
        clean = self.session.environment.clean_text
        return [ReadDiff(self), SubmitReview(self._subject, self._worktree.path, clean)]

    def prompt(self) -> str:
        missing = list_paths((self._worktree.copy or WorkingCopy()).left_out)
        missing = f" These were left out: {missing}." if missing else ""
        task = read_prompt(__file__, "feature.md").format(
            title=self._subject.title, missing=missing
        )
        texts = GUIDANCE.get(self.session.state.settings) or {}
        quoted = [f'<instructions from="{path}">\n{texts[path]}\n</instructions>' for path in texts]
        return "\n\n".join([task, GUIDED, *quoted]) if quoted else task

    def summary(self) -> str:
        return "`read_diff` gives any page of the diff again. End by calling `submit_review`."

    async def before_request(self) -> None:
        # A message that came just as the run was ending has kept it going.
        if not self._worktree.ready:
            await self._prepare_copy()
        if not DIFF_GIVEN.get(self.session.state):
            first = ev.Message(await self.page(1), source="runtime")
            await self.session.commit(DIFF_GIVEN.event(True), first)

    async def page(self, number: int) -> str:
        self._pages = self._pages or await self._paginate()
        if number > (last := len(self._pages)):
            raise ToolError(f"The diff ends with page {last}.")
        more = f" Go on with `read_diff`, page {number + 1}." if number < last else ""
        heading = f"The diff under review, page {number} of {last}.{more}"
        return f"{heading}\n\n{self._pages[number - 1]}"

    async def _paginate(self) -> list[str]:
        session, top = self.session, self._worktree.path
        git = await asyncio.to_thread(open_checkout, top)
        changed = await asyncio.to_thread(git.tree_changes, self._subject.old, self._subject.new)
        # They learn the secrets that they would before a read of these files.
        reading = Action("read", "", read_only=True, reads=tuple(f"{top}/{at}" for at in changed))
        for feature in session.feature_set.features:
            if isinstance(feature, Masking | Credentials):
                await feature.before_call("", reading)
        whole = await asyncio.to_thread(describe_change, git, self._subject)
        # A page takes about a quarter of a small window.
        chars = min(PAGE_CHARS, session.state.settings.context_window or PAGE_CHARS)
        # It is masked whole, since a cut could part a secret in two. Nobody chose these files to
        # be read, so what only looks like a key goes too.
        redactor = Redactor(session.environment.clean_text)
        return pages_of(await asyncio.to_thread(redactor.text, whole), chars)

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        """Keeps the user's files safe whatever mode the session is given later."""
        if action.read_only or action.confined:
            return None
        return Verdict("deny", "a review changes nothing, and runs commands only in the sandbox")

    async def before_ending(self) -> Sequence[ev.Event]:
        state = self.session.state
        if SUBMITTED.get(state):
            return ()
        run, count = REMINDERS.get(state) or (0, 0)
        count = count if run == state.run.number else 0
        if count >= MAX_REMINDERS:
            said = f"the reviewer submitted no review. Its last words:\n{state.run.answer}"
            return [ev.Closing("failed", said)]
        reminded = REMINDERS.event((state.run.number, count + 1))
        return [reminded, ev.Message(REMINDER, source="runtime")]

    async def at_ending(self, status: ev.Ending) -> None:
        """Removes the copy before the ending is committed, so that no crash leaves it behind."""
        if status == "completed":
            await self.session.runtime.db.write(self._tell_asker)
        await self._remove_copy()
        # The run may yet go on, and would be parked if its directory were gone.
        self.session.cwd.mkdir(parents=True, exist_ok=True)

    def _tell_asker(self, tx: Tx) -> None:
        state = self.session.state
        asker, submitted = ASKED_IN.get(state.settings), SUBMITTED.get(state)
        if asker and submitted and sessions.get(tx, asker):
            text = f"{TOLD.format(self._subject.title)}\n\n{render(submitted, {})}"
            say = Say(text, source="runtime", needs_reply=False)
            mailbox.post(tx, asker, say, f"review:{self.session.id}")

    async def close(self) -> None:
        """Removes what is left, also of a run that has parked: its next runner makes it again."""
        session, state = self.session, self.session.state
        busy = open_jobs(state) or any(call.result is None for call in state.calls.values())
        # A set-up runs only at the start of a run.
        needed = busy or session.environment.config.workspace.setup or not state.run.parked
        if needed and not state.run.ended:
            return
        with suppress(StoreError, OSError):
            async with removal_lock(self._worktree):
                row = await session.runtime.db.read(sessions.get, session.id)
                if not (row and row.held):
                    await self._remove_copy()

    async def _remove_copy(self) -> None:
        try:
            await asyncio.to_thread(remove_copy, self._worktree)
        except (GitError, OSError) as error:
            hint = f"`treadle delete {self.session.id}` removes it"
            self.session.show(Notice(f"the reviewer's copy is still there ({error}). {hint}"))
