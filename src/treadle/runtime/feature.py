"""How anything above the runtime takes part in a run. The driver names no feature."""

from collections.abc import Collection

from treadle.runtime.feature_hooks import FeatureHooks
from treadle.runtime.session import Session
from treadle.tools.base import Args, Tool


class Feature(FeatureHooks):
    """Takes part in one session's run, by overriding some of `FeatureHooks`.

    A feature is made anew each time a runner takes a session, so it keeps nothing that matters in
    memory. What must last is a `Note` in the log.
    """

    def __init__(self, session: Session) -> None:
        self.session = session


class SessionTool(Tool[Args]):
    """A tool that is made for one session."""

    def __init__(self, session: Session) -> None:
        self._session = session


class ReportingTool(Tool[Args]):
    """A tool with which a session reports its work, as in a verdict. No grant withholds it.

    Its only effects are commits, so it needs no intent. It still runs alone, and in its turn.
    """

    read_only = True
    concurrent = False

    def granted_by(self, names: Collection[str] | None) -> bool:
        return True
