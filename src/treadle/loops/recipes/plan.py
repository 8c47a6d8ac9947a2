"""What a recipe's fixed commands are given. Stored loops hold it, so a field is never removed."""

from typing import Literal

from treadle.core.content import Value
from treadle.core.errors import UsageError

Level = Literal["report", "propose", "act"]
Source = Literal[
    "red-ci", "issues", "pull-requests", "updates", "activity", "commits", "releases", "experiment"
]
# What `fetch` exits with when there is no work. A crash exits with 1, and must not pass for that.
NO_WORK = 3
# The variables that can hold a forge's credentials, or lead to them.
WITHHELD = (
    *("GH_*", "GITHUB_*", "GITLAB_*", "*TOKEN*", "*SECRET*", "*PASSWORD*", "*_PAT"),
    *("SSH_*", "*ASKPASS", "GIT_SSH*", "GIT_CONFIG_*_[0-9]*", "GIT_CONFIG_COUNT"),
    *("GIT_CONFIG_PARAMETERS", "DBUS_SESSION_BUS_ADDRESS"),
)
SIGNS = {"lower": -1, "higher": 1}


class RecipePlan(Value, frozen=True, kw_only=True):
    loop: str
    home: str
    level: Level
    source: Source | None = None
    # In place of a source: the recipe's own command, and the folder that it knows as $RECIPE.
    fetch: str | None = None
    folder: str | None = None
    max_open: int = 1
    settings: dict[str, str] = {}

    @property
    def start(self) -> str:
        """The ref that the next run's worktree starts from."""
        return f"refs/treadle/recipes/{self.loop}"

    @property
    def branches(self) -> str:
        return f"treadle/{self.loop}/"

    def sign(self) -> int:
        """Returns 1 if an experiment's measure is better when higher, and -1 if when lower."""
        if (better := self.settings.get("better", "lower").lower()) not in SIGNS:
            raise UsageError(f"the setting better cannot be {better!r}", "It is lower or higher.")
        return SIGNS[better]
