"""Finds the secrets in a file of settings, whatever its format: INI, JSON, YAML, XML or shell."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from treadle.core.credentials import secrets_in
from treadle.core.regex import lazy_compile

MAX_MATCHES = 2000
_QUOTED = r""""(?P<double>(?:[^"\\]|\\.){0,9000})"|'(?P<single>[^']{0,9000})'"""
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>[^\s"']{{1,4000}}))"""
# The look-ahead passes most names over. `secrets_in` decides about the rest.
_HINT = r"(?=[\w.-]{0,100}?(?i:pas|pwd|secret|token|key|auth|cred|pat|dsn|hook|cookie|salt|jwt))"
_NAME = rf"{_HINT}(?P<name>[A-Za-z_][\w.-]{{0,100}}+)"
# Each is a look-ahead, since one value can hold another assignment, as an alias does.
_ASSIGNMENTS = (
    lazy_compile(rf"""(?<![\w.-])(?={_NAME}["']?(?:=|[ \t]*[=:][ \t]*){_VALUE})""", re.DOTALL),
    lazy_compile(rf"\b(?:setenv|set(?: +-[\w-]+)+) +{_NAME} +{_VALUE}"),
    lazy_compile(rf"<{_NAME}>\s*(?P<bare>[^<\s]+)\s*</"),
    lazy_compile(rf'key="{_NAME}"\s+value={_VALUE}'),
)
_NETRC = lazy_compile(rf"(?<!\S)(?P<name>password|account)\s+{_VALUE}")
_PGPASS = lazy_compile(r"(?m)^[^\s#:]+:(?:\d+|\*):[^:\n]*:[^:\n]*:(?P<bare>[^\r\n]+)")
_WHOLE = (
    lazy_compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<bare>[^-].{0,9000}?)-----END"),
    lazy_compile(r"(?i)\b(?:authorization: *\w+|bearer) +(?P<bare>[\w.+/=~-]{8,})"),
    lazy_compile(r"(?P<bare>AGE-SECRET-KEY-\w+)"),
    # A token in the place of a user's name, and a file that is one token.
    lazy_compile(r"https?://(?P<bare>[\w.-]{20,})(?=@|:(?:x-oauth-basic)?@)"),
    lazy_compile(r"\A\W?\s*(?P<bare>(?=\S*\d)[\w.+=-]{12,})\s*\Z"),
)
_IN_URL = lazy_compile(r"://[^\s/:@]{0,200}:(?P<bare>[^\s/\"']{1,500})@")
# Two of git's settings, with what they really hold.
_GIT_NAMES = {"smtppass": "password", "signingkey": "key_name"}
_CAMEL = lazy_compile(r"(?<=[a-z])(?=[A-Z])")
# Under any other name, such as `key`, only what looks random is a secret.
_SURE = lazy_compile(r"(?i)pass|pwd|secret|token|api.?key")
_RANDOM = lazy_compile(r"(?s)(?=.*\d)(?=.*[A-Za-z]).{12,}")


class SecretValue(NamedTuple):
    name: str
    value: str
    start: int

    @property
    def looks_random(self) -> bool:
        return bool(_RANDOM.fullmatch(self.value))


def find(file_name: str, text: str) -> Iterator[SecretValue]:
    for pattern in (*_ASSIGNMENTS, *([_NETRC] if "netrc" in file_name else [])):
        for found in _values(pattern, text):
            name = _GIT_NAMES.get(found.name.lower(), _CAMEL.sub("_", found.name).lower())
            is_likely = _SURE.search(name) or found.looks_random or found.name.isupper()
            if is_likely and secrets_in(name, found.value) == [found.value.strip()]:
                yield found
    for pattern in (*_WHOLE, _IN_URL, _PGPASS):
        yield from _values(pattern, text)


@lru_cache(64)
def without_secrets(text: str, mask: str = "") -> str:
    """Replaces each secret with the mask. Only the values go, so the file keeps its syntax."""
    pieces, done = [], 0
    for found in sorted(find("", text), key=lambda found: found.start):
        pieces += [text[done : found.start], mask] if found.start >= done else []
        done = max(done, found.start + len(found.value))
    return "".join([*pieces, text[done:]])


def _values(pattern: re.Pattern[str], text: str) -> Iterator[SecretValue]:
    """Yields the values that are written out, and not taken from a variable or a command."""
    for match in islice(pattern.finditer(text), MAX_MATCHES):
        groups = match.groupdict()
        kind = next(kind for kind in ("double", "single", "bare") if groups.get(kind) is not None)
        value = match[kind].rstrip(",;})") if kind == "bare" else match[kind]
        if value and not re.match(r"\$[{(A-Za-z_]|[`({\[]", value):
            yield SecretValue(groups.get("name") or "password", value, match.start(kind))
