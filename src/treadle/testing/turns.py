"""The words that a script is written in."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

REFUSED = "refused"


@dataclass(frozen=True)
class Call:
    """A tool call, in a reply or in a request's history. Its arguments are JSON text."""

    name: str
    arguments: str
    id: str = ""


@dataclass(frozen=True)
class TokenCounts:
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class Turn:
    """One reply of the model. `a + b` is one reply with the parts and settings of both."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    usage: TokenCounts | None = None
    finish: str | None = None
    delay: float = 0
    cut: Literal["cleanly", "abruptly"] | None = None
    # Whether it carries a signature. The server decides, by the model and the request.
    signed: bool = False
    # How often it is served, if it takes no step of the script.
    times: int | None = None

    def __add__(self, other: "Turn") -> "Turn":
        return Turn(
            text=self.text + other.text,
            reasoning=self.reasoning + other.reasoning,
            calls=self.calls + other.calls,
            usage=other.usage or self.usage,
            finish=other.finish or self.finish,
            delay=self.delay + other.delay,
            cut=other.cut or self.cut,
            times=other.times or self.times,
        )

    def with_usage(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> "Turn":
        """Report these counts. The input includes the cached tokens."""
        return replace(self, usage=TokenCounts(input_tokens, output_tokens, cached_tokens))

    def with_finish(self, reason: str) -> "Turn":
        """End for this reason. "stop" and "length" are put into each API's own words."""
        return replace(self, finish=reason)

    def as_refusal(self) -> "Turn":
        """End as the API does when it refuses to go on, after whatever the reply holds."""
        return self.with_finish(REFUSED)

    def without_step(self, times: int = 1) -> "Turn":
        """Be served `times` times before the next entry, for a reply that no history keeps."""
        return replace(self, times=times)

    def with_delay(self, seconds: float) -> "Turn":
        """Stay silent for this long between the headers and the first event."""
        return replace(self, delay=seconds)

    def cut_once(self, *, cleanly: bool = True) -> "Turn":
        """The first time, stop halfway through the last call's arguments, or else the text.

        A clean cut ends the HTTP body properly; the other kind drops the connection.
        """
        return replace(self, cut="cleanly" if cleanly else "abruptly")


@dataclass(frozen=True)
class Failure:
    """An HTTP error. It takes no step of the script."""

    status: int
    message: str
    headers: Mapping[str, str]
    times: int
    code: str | None


def say(text: str) -> Turn:
    """A reply of text."""
    return Turn(text=text)


def empty() -> Turn:
    """A reply with nothing in it, not even reasoning."""
    return Turn()


def think(reasoning: str) -> Turn:
    """Reasoning, signed on the APIs that sign it."""
    return Turn(reasoning=reasoning)


def call(name: str, /, **arguments: object) -> Turn:
    """A call of a tool."""
    return raw_call(name, json.dumps(arguments, ensure_ascii=False))


def raw_call(name: str, arguments: str, *, id: str = "") -> Turn:
    """A call whose arguments, and id if given, are sent exactly as written."""
    return Turn(calls=(Call(name, arguments, id),))


def bash(command: str, **arguments: object) -> Turn:
    """A call of the `bash` tool."""
    return call("bash", command=command, **arguments)


def fail(
    status: int,
    message: str = "scripted failure",
    *,
    headers: Mapping[str, str] | None = None,
    times: int = 1,
    code: str | None = None,
) -> Failure:
    """An HTTP error, served `times` times before the next entry. `code` names its kind."""
    return Failure(status, message, headers or {}, times, code)
