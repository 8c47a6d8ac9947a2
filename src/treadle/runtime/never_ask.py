"""`--never-ask`, for the calls whose whole purpose is to ask. Their denial says what to do instead.

Every other approval becomes a denial in `permissions.verdict_on`.
"""

from treadle.core.grant import Action, Verdict
from treadle.runtime.feature import Feature
from treadle.runtime.plan_mode import SUBMIT_PLAN
from treadle.runtime.session import Session


class NeverAsk(Feature):
    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if action.question:
            return Verdict(
                "deny", "this run never asks, so decide yourself, and say what you chose"
            )
        if action.tool == SUBMIT_PLAN.name:
            return Verdict("deny", "this run never asks, so give the plan as your answer")
        return None


def features(session: Session) -> list[Feature]:
    return [NeverAsk(session)]
