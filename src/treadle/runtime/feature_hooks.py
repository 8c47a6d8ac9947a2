"""The points of a run at which a feature is called. Each does nothing unless it is overridden.

A crash can cut any of these methods off, and the next runner then calls it again.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treadle.core.errors import ModelError
from treadle.core.events import Ending, Event, Intent, Question, Record
from treadle.core.grant import Action, Verdict
from treadle.core.state import OpenCall
from treadle.tools.base import Outcome, Tool

if TYPE_CHECKING:
    from treadle.jobs.job import Launch
    from treadle.jobs.sandbox.layout import Layout


class FeatureHooks:
    # Its `take_turn` lasts until the work is done, and itself takes the texts and the job endings
    # from the mailbox. It is called even while questions are open.
    conducts = False

    async def open(self) -> None:
        """Called before anything else, also when the run is only being stopped."""

    def tools(self) -> Sequence[Tool[Any]]:
        """One with the name of an earlier feature's tool takes its place."""
        return ()

    def prompt(self) -> str:
        """A section of the system prompt. A changed one reaches the model as a notice."""
        return ""

    def summary(self) -> str:
        """What the model must still know after a compaction. It follows the summary, uncut."""
        return ""

    async def take_turn(self) -> bool:
        """Called at a safe point, when a reply is due. True says that no model is to be asked.

        The feature has then committed what stands in for the reply, or a question, or an ending.
        """
        return False

    async def before_request(self) -> None:
        """Called at a safe point, when the model is about to be asked."""

    async def after_overflow(self, error: ModelError) -> bool:
        """The request was too long. True says that it is shorter now, and worth sending again."""
        return False

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        """The strictest verdict stands. Called again after an approval or a crash."""
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        """The call is allowed, is not read-only, and its intent is about to be committed."""

    async def effect_begins(self, intent: Intent) -> None:
        """The last thing before the intent's commit. Called again before a call is recovered."""

    async def effect_ends(self, intent: Intent) -> None:
        """The tool has returned, failed or been aborted. It may be called more than once."""

    def restrict(self, launch: "Launch", layout: "Layout") -> tuple["Launch", "Layout"]:
        """Called in a thread, to narrow what a command that is about to be confined can reach."""
        return launch, layout

    async def ask_after_call(self, call: OpenCall, outcome: Outcome) -> Outcome | Question:
        """Comes before `after_call`. Once a question is answered, the call is recovered."""
        return outcome

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        return outcome

    async def before_ending(self) -> Sequence[Event]:
        """The model has finished. A `Message` among these sends it back; `Closing` ends the run."""
        return ()

    def final_answer(self, text: str) -> str:
        """The text that a completed run ends with."""
        return text

    async def at_ending(self, status: Ending) -> None:
        """Nothing of the run is at work any more, and its ending is about to be committed."""

    def observe(self, record: Record) -> None:
        """Called with each event that is committed while the feature is open."""

    async def close(self) -> None:
        """The runner lets go of the session, whether or not its run has ended."""
