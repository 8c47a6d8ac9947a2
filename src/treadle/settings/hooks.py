"""The `[[hooks]]` tables."""

from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import urlsplit

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.settings.options import seconds_in

Point = Literal["run_start", "run_end", "before_call", "after_call", "question", "compaction"]


class Target(Value, frozen=True, kw_only=True):
    """A command or a webhook that is given JSON."""

    command: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    # Seconds, or a duration such as "2m".
    timeout: float | str = 30

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a `command` or a `url`")
        if self.url:
            check_url(self.url)
        elif self.headers:
            raise ValueError("`headers` go with a `url`")
        if not all(text.isprintable() for header in self.headers.items() for text in header):
            raise ValueError("each of the `headers` has to be one line")
        try:
            seconds_in(self.timeout)
        except UsageError as error:
            raise ValueError(f"the `timeout` {error.message}, such as 90s or 2m") from None

    @property
    def label(self) -> str:
        """Only a webhook's host is shown, because its path is often its password."""
        return self.command or urlsplit(self.url or "").netloc


class Hook(Target, frozen=True, kw_only=True):
    on: Point
    # Globs of tools' names. None matches every tool.
    tools: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tools is not None and self.on not in ("before_call", "after_call"):
            raise ValueError("`tools` go with before_call or after_call")

    def matches(self, tool: str) -> bool:
        # A guard on `edit` must not lapse because a model is offered `apply_patch` in its place.
        names = (tool, "edit") if tool == "apply_patch" else (tool,)
        globs = ("*",) if self.tools is None else self.tools
        return any(
            fnmatchcase(name.lower(), glob.strip().lower()) for name in names for glob in globs
        )


def check_url(text: str) -> None:
    url = urlsplit(text)
    one_word = text.isprintable() and " " not in text
    if not (url.scheme in ("http", "https") and url.hostname and url.port != 0 and one_word):
        raise ValueError("the `url` has to be one word that begins with http:// or https://")
    if "@" in url.netloc:
        raise ValueError("the `url` cannot hold a user name or password")
