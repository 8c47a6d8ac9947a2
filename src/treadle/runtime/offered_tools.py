"""Offers the built-in tools that suit a run, and those of the plug-ins."""

import asyncio
import re
from collections.abc import Collection, Sequence
from typing import Any

from treadle.core.errors import ToolError
from treadle.core.events import Closing, Intent
from treadle.core.grant import Action
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.regex import lazy_compile
from treadle.runtime.feature import Feature, ReportingTool
from treadle.settings import plugins
from treadle.settings.options import has_goals
from treadle.store.sessions import JUDGE, WORKER
from treadle.tools.apply_patch import ApplyPatch
from treadle.tools.ask import Ask
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bash import Bash
from treadle.tools.edit import EditTool
from treadle.tools.fetch import Fetch
from treadle.tools.file_search import Find, Grep, Ls
from treadle.tools.read import Read
from treadle.tools.schema import Arguments, NonEmpty
from treadle.tools.write import WriteTool

# The order in which a model sees them. The sandbox puts its own `bash` in place of this one.
BASIC_TOOLS = (Read(), WriteTool(), EditTool(), Bash(), Grep(), Find(), Ls(), Ask())
# The names of the models that were trained on `apply_patch`, whoever serves them.
PATCHING_MODELS = lazy_compile(r"\b(gpt-(4\.1|[5-9]|oss)|codex)", re.IGNORECASE)

NOT_A_TOOL = "A plug-in's tool, {!r}, was left out: it is not decorated with @treadle.tool."
# The number of the run whose model has given up.
GAVE_UP = Note[int]("gave_up")


class PatchAsEdit(ApplyPatch):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is None or self.name in names or EditTool.name in names


class PatchByName(ApplyPatch):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is not None and self.name in names


class WithheldEdit(EditTool):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return False


# A tool that is not offered stays known, to recover a call made before a change of model.
FOR_PATCHING_MODELS: Sequence[Tool[Any]] = (WithheldEdit(), PatchAsEdit())
FOR_OTHER_MODELS: Sequence[Tool[Any]] = (PatchByName(),)
FETCH = Fetch()


class GiveUpArguments(Arguments):
    reason: NonEmpty


class GiveUp(ReportingTool[GiveUpArguments]):
    """Ends the run as failed. No request and no check follows."""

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
        events = (GAVE_UP.event(context.state.run.number), Closing("failed", args.reason.strip()))
        return Outcome("The run ends as failed.", events=events)


class GiveUpIfListed(GiveUp):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is None or self.name in names


ALWAYS, IF_LISTED = GiveUp(), GiveUpIfListed()


class BasicTools(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        return BASIC_TOOLS


class ExtraTools(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        settings, environment = self.session.state.settings, self.session.environment
        patches = PATCHING_MODELS.search(settings.model.partition("/")[2])
        tools = [*self._give_up(), *(FOR_PATCHING_MODELS if patches else FOR_OTHER_MODELS)]
        if not settings.grant.offline:
            tools.append(FETCH)
            if search := environment.config.search:
                from treadle.tools.web_search import Search

                tools.append(Search(search, environment.env.get(search.key_env, "").strip()))
        return tools

    def _give_up(self) -> Sequence[Tool[Any]]:
        """Chooses `give_up`. No list of tools withholds it where a check sends the model back."""
        session = self.session
        # A judge that finds no way gives a verdict instead.
        if session.row.kind == JUDGE:
            return []
        checked = has_goals(session.state.settings)
        return [ALWAYS if checked or session.row.kind == WORKER else IF_LISTED]


class PluginTools(Feature):
    """Offers the plug-ins' tools, and warns of the plug-ins that are broken."""

    _tools: Sequence[Tool[Any]] = ()

    async def open(self) -> None:
        loaded = await asyncio.to_thread(plugins.load, self.session.environment.config.plugins)
        self._tools = [each for each in loaded.tools if isinstance(each, Tool)]
        unfit = [NOT_A_TOOL.format(each) for each in loaded.tools if not isinstance(each, Tool)]
        if not self.session.row.parent:
            for warning in (*loaded.warnings, *unfit):
                self.session.show(Notice(self.session.environment.clean_text(warning)))

    def tools(self) -> Sequence[Tool[Any]]:
        return self._tools
