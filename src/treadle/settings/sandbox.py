"""The `[sandbox]` table."""

from treadle.core.content import Value


class SandboxConfig(Value, frozen=True):
    pass
