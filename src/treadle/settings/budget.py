"""The `[budget]` table."""

from treadle.core.content import Value
from treadle.settings.options import Dollars


class BudgetConfig(Value, frozen=True):
    # The most that all runs together may spend in a day.
    daily_cost: Dollars | None = None
