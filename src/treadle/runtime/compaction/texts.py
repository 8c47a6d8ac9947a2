"""The words of a compaction: what the summarising model is asked, and what stands afterwards."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from treadle.core import events as ev
from treadle.core.history import shortened
from treadle.core.state import State
from treadle.runtime.compaction.choice import characters, level
from treadle.runtime.compaction.sizes import tokens_in
from treadle.runtime.jobs import label_of
from treadle.runtime.session import Session

OPENING = "Earlier turns were compacted. This summary is your own record, not the user's words."
NO_SUMMARY = "[Some turns were dropped here, and no summary of them could be made.]"
SEARCHABLE = "The history tool searches all that was left out."
LISTED_FILES = 100
LISTED_ENDINGS = 5


def instruction(tokens: int, focus: str) -> str:
    text = Path(__file__).with_name("instruction.md").read_text().format(words=tokens // 2)
    return f"{text}\nThe user asks the summary to attend to this: {focus}" if focus else text


def fitted(text: str, tokens: int) -> str:
    return shortened(text, characters(text, tokens))


def plain(turn: ev.Turn) -> str:
    """A turn as text, with who said it."""
    if isinstance(turn, ev.Reply):
        calls = (f"calls {call.name} {call.arguments}" for call in turn.calls)
        return "assistant: " + "\n".join(filter(None, [turn.text, *calls]))
    return f"{turn.source if isinstance(turn, ev.Message) else 'tool result'}: {turn.text}"


def digest(turns: Sequence[ev.Turn], earlier: str, tokens: int) -> str:
    """The turns as one text of about this size, after the summary of what came before them."""
    opening = f"earlier summary: {fitted(earlier, tokens // 3)}" if earlier else ""
    tokens -= tokens_in(opening)
    # The indent keeps a line of a result from passing for the start of a turn.
    texts = [plain(turn).replace("\n", "\n ") for turn in turns]
    each = level([tokens_in(text) for text in texts], tokens)
    body = fitted("\n".join(fitted(text, each) for text in texts), tokens)
    return f"{opening}\n{body}".strip()


def account(session: Session, tokens: int) -> str:
    """What the runtime knows for certain, and so does not leave to a model's summary."""
    state, feature_set = session.state, session.feature_set
    read = (path for path in state.seen if path not in state.changed)
    granted = state.settings.grant.tools
    parts = [
        _files("Files you changed", state.changed, session.cwd, tokens // 3),
        _files("Files you read", read, session.cwd, tokens // 6),
        _jobs(state),
        *(feature.summary() for feature in feature_set.features),
        SEARCHABLE if granted is None or "history" in granted else "",
    ]
    return "\n\n".join(filter(None, parts))


def _files(heading: str, paths: Iterable[str], cwd: Path, tokens: int) -> str:
    names = [path.removeprefix(f"{cwd}/") for path in paths][::-1]
    shown: list[str] = []
    for name in names[:LISTED_FILES]:
        if shown and tokens < 0:
            break
        shown.append(name)
        tokens -= tokens_in(name) + 1
    more = " and others" if len(shown) < len(names) else ""
    return f"{heading}, latest first: {', '.join(shown)}{more}" if names else ""


def _jobs(state: State) -> str:
    """Lists the jobs. An ending that waits in the mailbox is left out, to be told only once."""
    ended = [id for id, job in state.jobs.items() if job.outcome][-LISTED_ENDINGS:]
    jobs = [state.jobs[id] for id in (*ended, *state.open_jobs)]
    lines = [f"{j.started.id} [{j.outcome or 'running'}] {label_of(j.started)}" for j in jobs]
    return "\n".join(["Jobs, as you were last told:", *lines]) if lines else ""
