"""Offers `python`, announces the run's input, and reminds the model of its variables."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from treadle.core.errors import ToolError
from treadle.core.events import Ending, Intent, Message
from treadle.core.grant import Action
from treadle.jobs.sandbox.detection import Missing
from treadle.kernel import (
    ANNOUNCED_INPUT,
    INPUT,
    KERNEL,
    NOT_REWOUND,
    RETURNS,
    TOOL,
    VARIABLES,
    Input,
)
from treadle.runtime.feature import Feature, SessionTool
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.sandbox.availability import Sandboxes
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty

if TYPE_CHECKING:
    from treadle.kernel.cells import CellExecutor

STILL_THERE = (
    "The user took back some cells, but the variables in `python` could not be restored. "
    "They are still as those cells left them."
)
RETURN_IT = "A program awaits your answer. Give it with `final(value)` in `python`."
USUAL_SECONDS = 600.0
# A cell cannot become a job, so a timeout that was meant as milliseconds has to be refused.
MOST_SECONDS = 8 * 3600


class PythonArguments(Arguments):
    code: NonEmpty
    timeout: Annotated[float, Meta(description=f"Seconds, default {USUAL_SECONDS:g}")] | None = None


class PythonTool(SessionTool[PythonArguments]):
    name = TOOL
    description = (
        "Run a cell in a Python interpreter that keeps its variables. Returns the output, the last "
        "expression and up to four figures. `await` works."
    )
    arguments = PythonArguments
    recoverable = True

    @cached_property
    def cells(self) -> "CellExecutor":
        from treadle.kernel.cells import CellExecutor

        return CellExecutor(self._session)

    @property
    def suits_read_only(self) -> bool:
        found = self._session.runtime.shared(Sandboxes).found
        return confinement.wanted(self._session) and not isinstance(found, Missing)

    async def plan(self, args: PythonArguments, context: Context) -> Action:
        if args.timeout is not None and not 0 < args.timeout <= MOST_SECONDS:
            raise ToolError(f"timeout is in seconds: over 0, at most {MOST_SECONDS}. Nothing ran.")
        return Action(self.name, args.code, confined=await confinement.applies(self._session))

    async def run(self, args: PythonArguments, intent: Intent, context: Context) -> Outcome:
        return await self.cells.run(args.code, args.timeout or USUAL_SECONDS, intent, fresh=True)

    async def recover(self, args: PythonArguments, intent: Intent, context: Context) -> Outcome:
        return await self.cells.run(args.code, args.timeout or USUAL_SECONDS, intent, fresh=False)

    async def abort(self, args: PythonArguments, intent: Intent, context: Context) -> Outcome:
        return await self.cells.interrupt(intent) or Outcome(self.UNSURE, is_error=True)


class KernelFeature(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._python = PythonTool(session)

    def tools(self) -> Sequence[Tool[Any]]:
        return (self._python,)

    def prompt(self) -> str:
        if self._python.name not in self.session.feature_set.offered:
            return ""
        text = read_prompt(__file__, "prompt.md")
        return f"{text}\n{RETURN_IT}" if RETURNS.get(self.session.state.settings) else text

    def summary(self) -> str:
        given = ANNOUNCED_INPUT.get(self.session.state)
        said = [given.notice] if given else []
        if (variables := VARIABLES.get(self.session.state)) and self._python.cells.kernel.record:
            said.append(f"The variables in `python`, after its latest cell: {variables}")
        return "\n".join(said)

    async def before_request(self) -> None:
        state = self.session.state
        if NOT_REWOUND.get(state):
            notice = Message(STILL_THERE, source="runtime")
            await self.session.commit(NOT_REWOUND.event(None), notice)
        given = INPUT.get(state.settings)
        if isinstance(given, Input) and given != ANNOUNCED_INPUT.get(state):
            notice = Message(given.notice, source="runtime")
            await self.session.commit(ANNOUNCED_INPUT.event(given), notice)

    async def before_effect(self, call: str, action: Action) -> None:
        if action.tool == TOOL and not self._python.cells.kernel.matches(action.confined):
            await self._python.cells.kernel.dismiss()

    async def at_ending(self, status: Ending) -> None:
        """Dismisses a child's kernel, or a stopped run's. Any other waits for the next run."""
        state = self.session.state
        closing = state.run.closing
        if KERNEL.get(state) and (state.settings.delegated or (closing and not closing.spare_jobs)):
            await self._python.cells.kernel.dismiss()

    async def close(self) -> None:
        if KERNEL.get(self.session.state):
            self._python.cells.kernel.disconnect()
