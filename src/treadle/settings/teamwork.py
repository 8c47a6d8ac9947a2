"""The `[vault]` and `[queue]` tables."""

import os

from treadle.core.content import Value
from treadle.settings.options import Count


class VaultConfig(Value, frozen=True):
    path: str
    # The folders, from the vault's top, in which notes may be written.
    write: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if "\0" in self.path or not os.path.isabs(os.path.expanduser(self.path)):
            raise ValueError("the vault's `path` has to begin with / or ~")
        if any(
            "\0" in each or os.path.isabs(each) or ".." in each.split("/") for each in self.write
        ):
            raise ValueError("`write` lists folders inside the vault, from its top")


class QueueConfig(Value, frozen=True):
    # How many of the managers' tasks are under way at once.
    tasks: Count = 3
