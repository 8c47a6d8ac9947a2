"""Takes secrets out of what is about to leave this machine."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Thinking
from treadle.core.masks import REDACTED

# The library's detectors whose patterns are too loose, or would take a quote or half an escape.
_REPLACED = ("BasicAuthDetector", "JwtTokenDetector", "PrivateKeyDetector")
# A shorter group of one of its patterns is a token's prefix, and not the secret.
_LEAST_GROUP_CHARS = 10
_SECRET_NAME = r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD)"
# The kinds of token that the library lacks, or knows in only some of their forms.
_TOKENS = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk)_(?=[a-z_]*[A-Z\d])\w{30,}",
    r"(?:glpat|xox[abeprs]|xai|pypi)-(?=[a-z-]*[A-Z\d])[\w-]{20,}",
    r"AIza[\w-]{35}(?![\w-])",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
)
# A call's arguments are JSON within a string, where a line break is a backslash and a letter.
# No shape takes a quote or half an escape, so those arguments are still JSON afterwards.
_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=^-))"
_VALUE = r"(?=[A-Za-z_+/.=~-]{0,200}\d)[\w+/.=~-]{12,}"
# Each has one group: the words before the secret, which stay.
_SHAPES = [
    re.compile(shape, re.ASCII | re.MULTILINE)
    for shape in (
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
        r"(?:(?!-----END)(?:[\w+/=:,\s-]|\\[nrt])){40,}+",
        rf"(){_START}(?:{'|'.join(_TOKENS)})",
        rf"(Bearer |Authorization: Basic ){_VALUE}",
        r"(://[\w.%+-]{0,100}:)[^\s/@\"\\\[]{1,200}(?=@)",
        rf"({_SECRET_NAME}=|(?i:(?:api|access|secret)[_-]?key|token|secret|password)"
        rf"\\?[\"']? ?[=:] ?\\?[\"']){_VALUE}",
    )
]


@cache
def _library_patterns() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors = get_mapping_from_secret_type_to_class().values()
    wanted = (each for each in detectors if each.__name__ not in _REPLACED)
    return [pattern for each in wanted for pattern in getattr(each, "denylist", ())]


def _masked(found: re.Match[str]) -> str:
    groups = [group for group in found.groups() if group and len(group) >= _LEAST_GROUP_CHARS]
    secret = groups[0] if groups else found[0].strip("\"' =:\\\n\t")
    return found[0].replace(secret, REDACTED)


class Redactor:
    def __init__(self, mask: Callable[[str], str]) -> None:
        """`mask` takes out the secrets that are known. The rest are found by their shapes."""
        self._mask = mask
        self.count = 0

    def text(self, text: str) -> str:
        cleaned = self._mask(text)
        for shape in _SHAPES:
            cleaned = shape.sub(rf"\1{REDACTED}", cleaned)
        for pattern in _library_patterns():
            cleaned = pattern.sub(_masked, cleaned)
        self.count += max(0, cleaned.count(REDACTED) - text.count(REDACTED))
        return cleaned

    def event(self, event: ev.Event) -> ev.Event:
        """Redacts every string in an event, so a new type of event needs nothing here."""
        fields = event.fields if isinstance(event, ev.Foreign) else event
        # Images stay bytes, and so are left alone.
        plain = msgspec.to_builtins(fields, builtin_types=[bytes])
        cleaned = ev.decode_event(msgspec.json.encode(self._within(plain)))
        if isinstance(event, ev.Reply) and isinstance(cleaned, ev.Reply):
            # A provider refuses signed reasoning that has been changed.
            parts = [
                Thinking(part.text) if isinstance(part, Thinking) and part != before else part
                for before, part in zip(event.parts, cleaned.parts, strict=True)
            ]
            return replace(cleaned, parts=tuple(parts))
        return cleaned

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._within(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
