"""`give_up`: the model ends its run as failed. No request and no check follows."""

from collections.abc import Collection, Sequence
from typing import Any

from treadle.core.errors import ToolError
from treadle.core.events import Closing, Intent, Noted
from treadle.core.grant import Action
from treadle.runtime.feature import DutyTool, Feature
from treadle.runtime.session import Session
from treadle.settings.options import GOAL_OPTIONS
from treadle.store.milestones import GAVE_UP
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty


class GiveUpArguments(Arguments):
    reason: NonEmpty


class GiveUp(DutyTool[GiveUpArguments]):
    name = "give_up"
    description = "End the run as failed, if the task cannot honestly be done. Say what blocks it."
    arguments = GiveUpArguments

    async def plan(self, args: GiveUpArguments, context: Context) -> Action:
        if not args.reason.strip():
            raise ToolError("Give a reason: it is the first thing that the user reads.")
        return Action(self.name, args.reason.strip(), read_only=True)

    async def run(self, args: GiveUpArguments, intent: Intent, context: Context) -> Outcome:
        if context.steered.is_set():
            raise ToolError("A new message follows. Read it, and give up only if that still holds.")
        events = (Noted(GAVE_UP, context.state.run.number), Closing("failed", args.reason.strip()))
        return Outcome("The run ends as failed.", events=events)


class GiveUpIfListed(GiveUp):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is None or self.name in names


ALWAYS, IF_LISTED = GiveUp(), GiveUpIfListed()


class GivingUp(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        """No list of tools withholds it from a model that a check would send back to work."""
        session = self.session
        checked = any(map(session.state.settings.options.get, GOAL_OPTIONS))
        return [ALWAYS if checked or session.row.kind == "worker" else IF_LISTED]


def features(session: Session) -> list[Feature]:
    return [GivingUp(session)]
