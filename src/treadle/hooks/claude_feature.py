"""Claude Code's hooks at a session's start and end, at each prompt, and when the model stops."""

from collections.abc import Awaitable, Callable, Sequence

from treadle.core import events as ev
from treadle.core.keys import Note
from treadle.hooks.claude_answer import Answer
from treadle.hooks.claude_calls import ClaudeCallHooks, why_halted
from treadle.hooks.claude_jobs import ClaudeHookJobs
from treadle.hooks.jobs import Payload
from treadle.runtime.feature import Feature
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.store import sessions
from treadle.util.files import digest

# How often hooks may send the model back to work in one run.
MAX_SENT_BACK = 8
# The kinds of session that Claude Code has nothing like.
WITHOUT_LIFECYCLE = (
    *(sessions.CONSULT, sessions.MERGE_TRIAL, sessions.REVIEW, sessions.EVAL),
    *(sessions.TEAM, sessions.PLANNER, sessions.JUDGE, sessions.INIT_TRIAL),
)

# The latest run that SessionStart has been heard in, and the digest of its latest compaction.
STARTED = Note[tuple[int, str]]("hooks.session_started")
# The run, its number of replies, and how many of the user's messages since then have been heard.
PROMPTED = Note[tuple[int, int, int]]("hooks.prompted")
# The run, and how often it has been sent back.
SENT_BACK = Note[tuple[int, int]]("hooks.sent_back")


class AttendedSessions:
    """The sessions whose SessionEnd hooks wait for the end of this process.

    With somebody there, a session lasts from run to run, and ends with this process.
    """

    def __init__(self, runtime: SharedResources) -> None:
        self.endings: dict[str, Callable[[], Awaitable[None]]] = {}

    async def close(self) -> None:
        for end in self.endings.values():
            await end()


def features(session: Session) -> list[Feature]:
    jobs = ClaudeHookJobs(session)
    return [ClaudeCallHooks(session, jobs), ClaudeSessionHooks(session, jobs)]


class ClaudeSessionHooks(Feature):
    def __init__(self, session: Session, jobs: ClaudeHookJobs) -> None:
        super().__init__(session)
        self._jobs = jobs
        self._takes_part = session.row.kind not in WITHOUT_LIFECYCLE
        self._is_main = self._takes_part and not session.row.parent
        self._attended = session.runtime.shared(AttendedSessions).endings

    async def open(self) -> None:
        state = self.session.state
        if state.unfinished and not state.run.closing:
            # The runner that asked may have died before it told anyone.
            for question in state.questions.values():
                self._tell_of(question)

    async def take_turn(self) -> bool:
        session = self.session
        if why := why_halted(session):
            await session.commit(ev.Closing("stopped", why))
        elif self._is_main:
            await self._start()
            await self._hear_prompts()
        return session.state.run.closing is not None

    async def before_request(self) -> None:
        """Fires SessionStart again if a compaction has just dropped what it said."""
        if self._is_main:
            await self._start()

    async def before_ending(self) -> Sequence[ev.Event]:
        state, row = self.session.state, self.session.row
        if why := why_halted(self.session):
            return [ev.Closing("stopped", why)]
        if not (self._takes_part and state.run.steps):
            return ()
        # Each attempt stands for the run itself.
        event = "Stop" if self._is_main or row.kind == sessions.ATTEMPT else "SubagentStop"
        run, times = SENT_BACK.get(state) or (0, 0)
        times = times if run == state.run.number else 0
        fields = {"stop_hook_active": times > 0, "last_assistant_message": state.run.answer}
        answers = await self._consult(event, self._jobs.agent_type, state.reply_count, fields)
        said = [each.reason if each.decision == "block" else each.context for each in answers]
        if halts := [each.halt for each in answers if each.halt]:
            await self._jobs.tell(halts[0])
        elif any(said) and times >= MAX_SENT_BACK:
            last = "\n".join(filter(None, said))
            await self._jobs.tell(
                f"A {event} hook has sent the model back {times} times, which is the limit, "
                f"and still says: {last}"
            )
        elif any(said):
            feedback = "\n\n".join([f"{event} hook feedback:", *filter(None, said)])
            again = SENT_BACK.event((state.run.number, times + 1))
            return [again, ev.Message(feedback, source="runtime")]
        return ()

    async def at_ending(self, status: ev.Ending) -> None:
        await self._jobs.stop_awaited()
        if self._is_main and self.session.id not in self._attended:
            self._end()
        # Nothing resumes a finished run, so these are on their way before the ending is recorded.
        await self._jobs.all_sent()

    def observe(self, record: ev.Record) -> None:
        match record.event:
            case ev.Question() as question:
                self._tell_of(question)
            case ev.Compacted(cause=cause, summary=summary):
                trigger = "manual" if cause == "asked" else "auto"
                before = {"trigger": trigger, "custom_instructions": ""}
                self._jobs.notify("PreCompact", trigger, record.seq, before)
                after = {"trigger": trigger, "compact_summary": summary}
                self._jobs.notify("PostCompact", trigger, record.seq, after)

    async def close(self) -> None:
        await self._jobs.close()

    async def _start(self) -> None:
        session, state = self.session, self.session.state
        goes_on = session.id in self._attended
        if session.environment.attended:
            self._attended[session.id] = self._end_with_process
        if not self._jobs.hooks("SessionStart"):
            return None
        run, compaction = STARTED.get(state) or (0, "")
        latest = digest(state.compacted.text) if state.compacted else ""
        if (run, compaction) == (now := (state.run.number, latest)):
            return None
        source = "startup" if state.run.number == 1 else "resume"
        if run and latest and latest != compaction:
            source = "compact"
        elif run and (goes_on or run == state.run.number):
            return await session.commit(STARTED.event(now))
        fields = {"source": source, "model": state.settings.model}
        answers = await self._consult("SessionStart", source, latest, fields)
        for answer in answers:
            await self._jobs.tell(answer.reason if answer.decision == "block" else "")
        halts = [ev.Closing("stopped", each.halt) for each in answers if each.halt]
        return await session.commit(
            STARTED.event(now), *_context("SessionStart", answers), *halts[:1]
        )

    async def _hear_prompts(self) -> None:
        session, state = self.session, self.session.state
        if not self._jobs.hooks("UserPromptSubmit"):
            return
        step = (state.run.number, state.reply_count)
        run, replies, heard = PROMPTED.get(state) or (0, 0, 0)
        heard = heard if (run, replies) == step else 0
        for number, (at, prompt) in enumerate(self._unanswered()[heard:], heard + 1):
            if state.run.closing:
                return
            fields = {"prompt": prompt.text}
            answers = await self._consult("UserPromptSubmit", "", (step, number), fields)
            progress = PROMPTED.event((*step, number))
            why = [e.halt or e.reason for e in answers if e.halt or e.decision == "block"]
            if why:
                failure = ev.Closing("failed", f"a hook refused the prompt: {why[0]}")
                await session.commit(progress, self._without_prompts_from(at), failure)
            else:
                await session.commit(progress, *_context("UserPromptSubmit", answers))

    def _unanswered(self) -> list[tuple[int, ev.Message]]:
        """The user's messages of this run since the latest reply, with their places."""
        history, found = self.session.state.history, []
        for at in reversed(range(self.session.state.run.request_at or 0, len(history))):
            if isinstance(turn := history[at], ev.Reply):
                break
            if _is_users(turn) and isinstance(turn, ev.Message):
                found.append((at, turn))
        return found[::-1]

    def _without_prompts_from(self, at: int) -> ev.Adopted:
        """Takes a refused message out of the history, with those not yet heard, for good."""
        state = self.session.state
        rest = tuple(turn for turn in state.history[at:] if not _is_users(turn))
        kept = (state.seen, state.changed, state.billed, state.compacted, state.sections)
        return ev.Adopted(self.session.id, at, rest, *kept, state.call_count)

    async def _consult(
        self, event: str, name: str, occasion: object, fields: Payload
    ) -> list[Answer]:
        hooks = self._jobs.hooks(event, name)
        return await self._jobs.consult(occasion, [(hook, fields) for hook in hooks])

    def _tell_of(self, question: ev.Question) -> None:
        kind = "permission_prompt" if question.kind == "approval" else "idle_prompt"
        fields = {"notification_type": kind, "title": "Treadle needs you", "message": question.text}
        self._jobs.notify("Notification", kind, question.id, fields)

    def _end(self) -> None:
        self._jobs.notify("SessionEnd", "other", "", {"reason": "other"})

    async def _end_with_process(self) -> None:
        if not self.session.state.unfinished:
            self._end()
            await self._jobs.close()


def _is_users(turn: ev.Turn) -> bool:
    return isinstance(turn, ev.Message) and turn.source == "user"


def _context(event: str, answers: list[Answer]) -> list[ev.Message]:
    texts = (f"A {event} hook says:\n{each.context}" for each in answers if each.context)
    return [ev.Message(text, source="runtime", needs_reply=False) for text in texts]
