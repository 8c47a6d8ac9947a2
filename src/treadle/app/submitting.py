"""How the API gives a run to whatever drives it."""

from collections.abc import Mapping
from typing import Protocol

from treadle.settings import options as opt

Env = Mapping[str, str]


class Submitter(Protocol):
    """With no `env`, a run has the environment of the process that drives it."""

    async def start(
        self, prompt: str, session: str | None, cwd: str, options: opt.Options, env: Env | None
    ) -> str:
        """Returns the session's id once the run is stored."""

    async def resume(self, session: str, limits: opt.LimitOptions, env: Env | None) -> None:
        """As `treadle resume`, and from now on the session is carried on unattended."""
