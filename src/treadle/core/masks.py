"""Takes known secrets out of a text, and puts them back into a file that a model has rewritten."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile
from operator import eq
from urllib.parse import quote, quote_plus, unquote

from treadle.core.credentials import plain_names, secrets_in, users_of
from treadle.core.encoded_secrets import Span, encoded_spans, from_base64
from treadle.core.regex import lazy_compile

REDACTED = "[redacted]"
# A value is masked wherever it stands from this length, or from the lesser if it is no plain word.
DISTINCT_CHARS = 12
LEAST_DISTINCT_CHARS = 8
# What is left of a longer secret that was cut off is masked, if this much of an end is there.
PIECE_CHARS = 16
_COLOUR = lazy_compile(r"\x1b\[[\d;]*[mK]")
_BASIC = lazy_compile(r"(?<=Basic )[A-Za-z0-9+/]{4,}")
_LINE = lazy_compile(r"\S(?:[^\r\n]*\S)?")
_COMMON = lazy_compile(
    r"(?i)(development|production|localhost|postgres(ql)?|pass(word)?|secret|changeme|admin|test|"
    r"example|dummy|dev|key|my|your|api|here|token|[\d_-])+"
)


def redact(text: str, secrets: Iterable[str]) -> str:
    # Longest first, so that a secret that contains another goes whole.
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text


def is_distinct(secret: str) -> bool:
    """Whether the text is unlikely to stand anywhere but as this secret."""
    least = DISTINCT_CHARS if secret.isalpha() else LEAST_DISTINCT_CHARS
    return len(secret) >= least and not (len(secret) < 30 and _COMMON.fullmatch(secret))


class Masks:
    """The secrets that are known. None is ever forgotten, so deleting its file exposes nothing."""

    def __init__(self) -> None:
        self._distinct: frozenset[str] = frozenset()
        # For a short or common value: the patterns of what comes before it and after it.
        self._in_context: dict[str, frozenset[re.Pattern[str]]] = {}

    @property
    def distinct(self) -> frozenset[str]:
        """The secrets that are masked wherever they stand."""
        return self._distinct

    def add_variables(self, variables: Mapping[str, str], folders: Iterable[str] = ()) -> None:
        """Learns the secrets among these variables.

        A password that is also the name of a user, a database or one of `folders` is common.
        """
        common = plain_names(variables, folders)
        for name, value in variables.items():
            for secret in secrets_in(name, value):
                if is_distinct(secret) and secret not in common:
                    self.add(secret)
                else:
                    self._add_in_context(secret, _own_contexts(secret, name, value))

    def add_after(self, before: str, secret: str) -> None:
        """Learns a secret. A short or common one is masked only where `before` comes before it."""
        if is_distinct(secret):
            self.add(secret)
        elif before.strip():
            self._add_in_context(secret, [rf"({re.escape(before)}){re.escape(secret)}(?![\w-])"])

    def _add_in_context(self, secret: str, shapes: Iterable[str]) -> None:
        patterns = self._in_context.get(secret, frozenset()).union(map(re.compile, shapes))
        self._in_context = self._in_context | {secret: patterns}

    def add(self, secret: str) -> None:
        """Learns a secret, line by line, since a file is read and shown by lines."""
        lines = (line.strip() for line in secret.replace("\\n", "\n").splitlines())
        forms = {line for line in lines if is_distinct(line) and not line.startswith("-----")}
        if "\n" not in secret.replace("\\n", "\n"):
            forms |= {secret, unquote(secret), quote(secret, safe=""), quote_plus(secret)}
        forms |= {repr(form)[1:-1] for form in forms}
        forms |= {json.dumps(form, ensure_ascii=False)[1:-1] for form in forms}
        self._distinct = self._distinct.union(filter(is_distinct, forms))

    def apply(self, text: str, also: Iterable[str] = ()) -> str:
        """Masks every secret. It is safe in a thread: collections are replaced, never changed."""
        secrets = self._distinct.union(also)
        # Colour can stand inside a secret, as where grep has matched a part of it.
        if "\x1b[" in text and (plain := _COLOUR.sub("", text)) != text:
            return text if (masked := self.apply(plain, also)) == plain else masked
        if not (secrets or self._in_context):
            return text
        as_bytes = [each.encode(errors="replace").decode("latin-1") for each in secrets]
        spans = encoded_spans(text, lambda decoded: self._in_plain(decoded, as_bytes))
        text = self._in_plain(_without_spans(text, spans), secrets)
        return _BASIC.sub(self._login, text) if self._in_context and "Basic " in text else text

    def _login(self, found: re.Match[str]) -> str:
        """Masks a Basic header's login, where even a short password is in its own place."""
        password = from_base64(found[0]).decode(errors="replace").partition(":")[2]
        return REDACTED if password in self._in_context else found[0]

    def _in_plain(self, text: str, secrets: Collection[str]) -> str:
        text = redact(text, [secret for secret in secrets if secret in text])
        for secret in secrets:
            if len(secret) > PIECE_CHARS:
                text = _without_pieces(text, secret)
        for secret, patterns in self._in_context.items():
            for pattern in patterns if secret in text else ():
                text = pattern.sub(rf"\1{REDACTED}", text)
        return text


def _own_contexts(secret: str, name: str, value: str) -> list[str]:
    """The patterns of its assignment, its URLs or its connection string."""
    word = re.escape(secret)
    if users := users_of(secret, value):
        return [rf"(://{re.escape(user)}:){word}(?=@)" for user in users]
    # The quotes have a backslash where the text is JSON.
    assigned = rf"""{re.escape(name)}\\?["']? ?[=:] ?\\?["']?"""
    setting = re.search(rf"(?i)(\S*\s?\b(password|pwd|\w*key)=){word}", value)
    if secret == value.strip() or not setting:
        return [rf"({assigned}){word}(?![\w-])"]
    # Code says `password=password` too, so the setting before it counts.
    before = ("" if setting.start(2) else assigned) + re.escape(setting[1])
    return [rf"({before}){word}(?![\w-])"]


def _without_spans(text: str, spans: list[Span]) -> str:
    """Masks each line of each span by itself, so that `unmasked` finds as many lines as before."""
    pieces, done = [], 0
    for start, end in spans:
        if end > done:
            pieces += [text[done:start], _LINE.sub(REDACTED, text[max(start, done) : end])]
            done = end
    return "".join([*pieces, text[done:]])


def _without_pieces(text: str, secret: str) -> str:
    """Masks a secret's cut-off ends. Every URL of a site begins alike, so only its end counts."""
    if secret[:PIECE_CHARS] in text and "://" not in secret:
        text = _without_beginnings(text, secret, REDACTED)
    if secret[-PIECE_CHARS:] in text:
        text = _without_beginnings(text[::-1], secret[::-1], REDACTED[::-1])[::-1]
    return text


def _without_beginnings(text: str, secret: str, mask: str) -> str:
    first, *pieces = text.split(secret[:PIECE_CHARS])
    rest = secret[PIECE_CHARS:]
    after = (piece[sum(takewhile(bool, map(eq, piece, rest))) :] for piece in pieces)
    return mask.join([first, *after])


def adds_a_mask(new: str, old: str) -> bool:
    """Whether `new` has a masked line that `old` did not have."""
    return REDACTED in new and bool(_masked_lines(new) - _masked_lines(old))


def _masked_lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n") if REDACTED in line}


def unmasked(new: str, old: str, old_masked: str) -> str | None:
    """`new`, in which each line that is a masked line of `old` is as `old` has it.

    None means that a mask is left which stands for no one value, so a secret would be lost.
    """
    originals: dict[str, list[str]] = defaultdict(list)
    for line, shown in zip(old.split("\n"), old_masked.split("\n"), strict=True):
        if REDACTED in shown:
            originals[shown.strip()].append(line.strip())
    lines = new.split("\n")
    indexes = defaultdict(list)
    for index, line in enumerate(lines):
        if REDACTED in line:
            indexes[line.strip()].append(index)
    for shown, wanted in indexes.items():
        known = originals.get(shown, [])
        # Lines that look alike are told apart by their order, if they are all still there.
        if len(set(known)) != 1 and len(known) != len(wanted):
            return None
        for number, index in enumerate(wanted):
            lines[index] = lines[index].replace(shown, known[number % len(known)])
    return "\n".join(lines)
