"""The models and the reasoning level that the user last chose, kept in the home."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import Think
from treadle.util.files import PRIVATE, write_whole

FILE_NAME = "choices.json"
MAX_RECENT = 6
MAX_BYTES = 100_000


class Choice(Value, frozen=True):
    """A model with its address. The two are never parted, as the key goes to that address."""

    model: str
    base_url: str | None = None
    # The URL came from a config or the environment, so it holds only where they do.
    inherited: bool = False

    @property
    def own_url(self) -> str | None:
        return None if self.inherited else self.base_url


class Choices(Value, frozen=True):
    last: Choice | None = None
    think: Think | None = None
    # The newest is the first.
    recent: tuple[Choice, ...] = ()


def load(home: Path) -> Choices:
    """Reads the stored choices. Raises `UsageError` for a damaged file."""
    path = home / FILE_NAME
    if not path.is_file():
        return Choices()
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(MAX_BYTES).decode("utf-8-sig"), type=Choices)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        raise UsageError(f"{path} cannot be read, so your last model is forgotten") from None


def known(home: Path) -> Choices:
    """As `load`, but a damaged file counts as empty. The next choice replaces it."""
    with suppress(UsageError):
        return load(home)
    return Choices()


def remember_model(home: Path, chosen: Choice, left: Choice | None, *, reorder: bool) -> None:
    """Stores a model as the last choice, and among the recent ones.

    `left` is the model that it replaces, which the user may want to come back to.
    """
    before = known(home)
    recent = {each.model: each for each in before.recent}
    if left and left.model not in recent:
        recent = {left.model: left} | recent
    if reorder or chosen.model not in recent:
        recent = {chosen.model: chosen} | recent
    recent[chosen.model] = chosen
    _save(home, replace(before, last=chosen, recent=tuple(recent.values())[:MAX_RECENT]))


def remember_think(home: Path, level: Think | None) -> None:
    _save(home, replace(known(home), think=level))


def _save(home: Path, choices: Choices) -> None:
    # The session has the change already, and a full disk must not make it look as if it failed.
    with suppress(OSError):
        write_whole(home / FILE_NAME, msgspec.json.encode(choices), PRIVATE, sync=False)
