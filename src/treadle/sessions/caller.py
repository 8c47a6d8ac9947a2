"""What the process that drives a run brings to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.settings.mcp import McpServer
from treadle.tools.base import Tool


class CallerResources(NamedTuple):
    """What the caller gives a run, and has to give again to resume it."""

    extra_tools: Sequence[Tool[Any]] = ()
    env: Mapping[str, str] | None = None
    attended: bool = False
    output_type: Any = None
    # An editor's servers. One of the config's with the same name wins.
    mcp: Mapping[str, McpServer] = {}
    # The daemon carries the run on from here.
    detached: bool = False
    # The loop whose stored variables a new run is to have.
    loop: str = ""

    @property
    def from_a_shell(self) -> bool:
        """Whether the user's shell is behind it, and not the daemon, the web page or a chat."""
        return self.env is not None or not self.detached

    def environment(self, runtime: Runtime, directory: Path) -> RunEnvironment:
        environment = runtime.environment(directory, self.env, self.extra_tools, self.attended)
        config = replace(environment.config, mcp={**self.mcp, **environment.config.mcp})
        return replace(environment, config=config, output_type=self.output_type)
