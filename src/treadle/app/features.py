"""Which features a session has. One that a run does not use is not even imported."""

from collections.abc import Iterable, Sequence
from typing import Any

from treadle.agents.feature import Agents
from treadle.core.errors import UsageError
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.reading import suggestion
from treadle.store.sessions import CONSULT
from treadle.tools.ask import Ask
from treadle.tools.base import Tool
from treadle.tools.bash import Bash
from treadle.tools.edit import Edit
from treadle.tools.find import Find
from treadle.tools.grep import Grep
from treadle.tools.ls import Ls
from treadle.tools.read import Read
from treadle.tools.write import Write

BASIC_TOOLS: Sequence[Tool[Any]] = (Read(), Write(), Edit(), Bash(), Grep(), Find(), Ls(), Ask())
TOOL_NAMES = (*(tool.name for tool in BASIC_TOOLS), "job", "agent")


class BasicTools(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        return BASIC_TOOLS


def features_of(session: Session) -> list[Feature]:
    features: list[Feature] = [BasicTools(session)]
    if session.row.kind != CONSULT:
        features.append(Agents(session))
    return features


def check_tool_names(names: Iterable[str], extra: Sequence[Tool[Any]]) -> None:
    known = {*TOOL_NAMES, *(tool.name for tool in extra)}
    for name in names:
        if name not in known:
            raise UsageError(f"there is no tool named {name!r}", suggestion(name, known))
