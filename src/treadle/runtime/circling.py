"""Stops a model that repeats the same calls, once `core/circles.py` has noticed it."""

from itertools import islice

from treadle.core import events as ev
from treadle.core.circles import LAPS_UNTIL_PARKED, Circle
from treadle.core.keys import Note
from treadle.core.mail import Say
from treadle.core.text import one_line
from treadle.runtime import questions
from treadle.runtime.feature import Feature
from treadle.settings.acp import is_agent
from treadle.store import mailbox
from treadle.store.database import Stale, Tx

# The run and the first step of the circle that the model has been told of.
CIRCLE_TOLD = Note[tuple[int, int]]("circles.told")
MAX_NAMED_CALLS = 4
CIRCLE_ADVICE = (
    "Doing so again will not change them, and will halt the run. Try another way, or say what "
    "blocks you. If you are waiting for something, run one command that ends when it has happened."
)


class Circling(Feature):
    """Tells a model that repeats its calls so. If it goes on, a run parks and a child fails."""

    async def take_turn(self) -> bool:
        session, state = self.session, self.session.state
        circle = state.run.repeats.circle()
        # Another agent's calls reach the log from a loop of its own.
        if circle is None or is_agent(state.settings.model):
            return False
        # A child at its step limit is about to report, and can make no more calls.
        if state.run.steps >= state.settings.grant.limits.steps:
            return False
        which, what = (state.run.number, circle.start), self._described(circle)
        if CIRCLE_TOLD.get(state) != which:
            notice = ev.Message(f"You have made {what}. {CIRCLE_ADVICE}", source="runtime")
            await session.commit(CIRCLE_TOLD.event(which), notice)
            return False
        if circle.laps < LAPS_UNTIL_PARKED:
            return False
        if state.settings.delegated:
            await session.commit(ev.Closing("failed", f"It went round in circles: it made {what}."))
        else:
            await session.commit(questions.about_circles(what), also=self._unless_steered)
        return True

    def _unless_steered(self, tx: Tx) -> None:
        """Refuses the commit if a message waits: only one after the question answers it."""
        waiting = (item.body for item in mailbox.pending(tx, self.session.id))
        if any(isinstance(body, Say) and body.urgent for body in waiting):
            raise Stale

    def _described(self, circle: Circle) -> str:
        turns = reversed(self.session.state.history)
        replies = (turn for turn in turns if isinstance(turn, ev.Reply) and turn.calls)
        lap = list(islice(replies, circle.steps))[::-1]
        calls = [call for reply in lap for call in reply.calls][:MAX_NAMED_CALLS]
        named = ", ".join(one_line(f"{call.name} {call.arguments}") for call in calls)
        said = f"the same calls {circle.laps} times in a row, with the same results"
        return f"{said}: {named}" if named else said
