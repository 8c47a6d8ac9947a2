"""The `[workspace]` table."""

from treadle.core.content import Value


class WorkspaceConfig(Value, frozen=True):
    # A command that prepares each new worktree.
    setup: str = ""

    def __post_init__(self) -> None:
        if "\0" in self.setup:
            raise ValueError("`setup` cannot hold a NUL character")
