"""Holds a child to its role's own limits. The tree's budget is its root's to ask about."""

from treadle.core.events import Closing
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import spend


class Allowance(Feature):
    async def take_turn(self) -> bool:
        """It is checked between requests, so the last one may pass a limit."""
        session = self.session
        usage = await session.runtime.db.read(spend.total_under, session.id)
        limits = session.state.settings.grant.role_limits
        assert limits
        for name, used, most in (
            ("max_tokens", usage.tokens, limits.tokens),
            ("max_cost", usage.cost_usd or 0, limits.cost_usd),
            ("timeout", session.state.run.seconds, limits.seconds),
        ):
            if most is not None and used >= most:
                await session.commit(Closing("failed", f"It reached its role's {name}, {most:g}."))
                return True
        return False


def features(session: Session) -> list[Feature]:
    return [Allowance(session)]
