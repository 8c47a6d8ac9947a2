"""A model that goes round in circles is told so. If it goes on, a run parks and a child fails."""

from treadle.core import events as ev
from treadle.core.circles import LAPS_UNTIL_PARKED, Circle
from treadle.core.mail import Say
from treadle.core.text import one_line
from treadle.runtime import questions
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.store import mailbox
from treadle.store.database import Stale, Tx

TOLD = "circles.told"
MAX_NAMED_CALLS = 4
ADVICE = (
    "Doing so again will not change them, and will halt the run. Try another way, or say what "
    "blocks you. If you are waiting for something, run one command that ends when it has happened."
)


class Circling(Feature):
    async def take_turn(self) -> bool:
        session, state = self.session, self.session.state
        circle = state.run.repeats.circle()
        # Another agent's calls reach the log from a loop of its own.
        if circle is None or is_agent(state.settings.model):
            return False
        # A child at its step limit is about to report, and can make no more calls.
        if state.run.steps >= state.settings.grant.limits.steps:
            return False
        which, what = [state.run.number, circle.start], self._described(circle)
        if state.notes.get(TOLD) != which:
            notice = ev.Message(f"You have made {what}. {ADVICE}", source="runtime")
            await session.commit(ev.Noted(TOLD, which), notice)
            return False
        if circle.laps < LAPS_UNTIL_PARKED:
            return False
        if state.settings.delegated:
            await session.commit(ev.Closing("failed", f"It went round in circles: it made {what}."))
        else:
            await session.commit(questions.about_circles(what), also=self._unless_steered)
        return True

    def _unless_steered(self, tx: Tx) -> None:
        """A message answers the question only if it comes after it, so this one has to be read."""
        waiting = (item.body for item in mailbox.pending(tx, self.session.id))
        if any(isinstance(body, Say) and body.urgent for body in waiting):
            raise Stale

    def _described(self, circle: Circle) -> str:
        replies: list[ev.Reply] = []
        for turn in reversed(self.session.state.history):
            if isinstance(turn, ev.Reply) and turn.calls:
                replies.insert(0, turn)
            if len(replies) == circle.steps:
                break
        calls = [call for reply in replies for call in reply.calls][:MAX_NAMED_CALLS]
        named = ", ".join(one_line(f"{call.name} {call.arguments}") for call in calls)
        said = f"the same calls {circle.laps} times in a row, with the same results"
        return f"{said}: {named}" if named else said


def features(session: Session) -> list[Feature]:
    return [Circling(session)]
