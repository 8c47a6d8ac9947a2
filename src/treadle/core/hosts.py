"""Host patterns, as `[sandbox] hosts` has them, and which destinations each covers.

The proxy imports this, so it needs nothing but the standard library.
"""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from treadle.core.regex import lazy_compile

LOCALHOST = "localhost"
MAX_PORT = 65535
WEB_PORTS = (80, 443)
FORMS = "write example.org, *.example.org, example.org:8080 or localhost:5432"

_SPELLING = lazy_compile(r"(\[[^]]+\]|[^:]+)(?::([0-9]{1,5}))?")
_NAME = lazy_compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_MAX_NAME_CHARS = 253


class Host(NamedTuple):
    """A name or an address, in one spelling. As a pattern, no port means every port."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        found = _SPELLING.fullmatch(text.strip())
        name = _normal(found[1]) if found else None
        port = int(found[2]) if found and found[2] else None
        if name is None or not (port is None or 0 < port <= MAX_PORT):
            raise ValueError(f"{text!r} is not a host: {FORMS}")
        if name == LOCALHOST and port is None:
            raise ValueError(f"the host {text!r} needs a port, as in localhost:5432")
        return cls(name, port)

    @property
    def is_local(self) -> bool:
        return self.name == LOCALHOST

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*.")

    @property
    def pattern(self) -> "Host":
        """What a user would list in order to allow this destination."""
        return Host(self.name) if self.port in WEB_PORTS and not self.is_local else self

    def covers(self, other: "Host") -> bool:
        named = other.name.endswith(self.name[1:]) if self.is_wildcard else other.name == self.name
        return named and self.port in (None, other.port)

    def among(self, patterns: Iterable["Host"]) -> bool:
        return any(pattern.covers(self) for pattern in patterns)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


def _normal(name: str) -> str | None:
    """In lower case and in ASCII. The loopback's usual addresses are `localhost`."""
    with suppress(ValueError):
        address = str(ipaddress.ip_address(name.removeprefix("[").removesuffix("]")))
        return LOCALHOST if address in ("127.0.0.1", "::1") else None if "%" in address else address
    try:
        name = name.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if _NAME.fullmatch(name) and len(name) <= _MAX_NAME_CHARS else None
