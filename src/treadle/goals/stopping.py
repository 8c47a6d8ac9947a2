"""Ends the checks of a run that ends early, before its files are committed or snapshotted."""

from treadle.core.events import Ending
from treadle.goals import checks
from treadle.goals.feature import CHECKS as ROUND_CHECKS
from treadle.goals.preflight import CHECKS as PREFLIGHT_CHECKS
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session


class StopChecks(Feature):
    async def at_ending(self, status: Ending) -> None:
        await checks.forget(self.session, PREFLIGHT_CHECKS)
        # A completed round keeps its checks: a crash may yet come before the ending is committed.
        if self.session.state.run.closing:
            await checks.forget(self.session, ROUND_CHECKS)


def features(session: Session) -> list[Feature]:
    return [StopChecks(session)]
