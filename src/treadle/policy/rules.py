"""Matches rules, and gives their verdicts. `paths.py` has the patterns that are about paths."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from msgspec.structs import replace

from treadle.core.grant import Rule, Rules, Verdict
from treadle.core.regex import lazy_compile

ALLOW = Verdict("allow")
STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
# Rules of this name, and no others, allow a command that its tool cautions against.
UNSANDBOXED = "unsandboxed"
# Rules of this name cover the `write` tool, and any other change that makes a file.
CREATE = "create"
DOMAIN = "domain:"
_AS_GLOB = {"\\*": "[*]", "[": "[[]", "?": "[?]"}
_UNSEEN = lazy_compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_STAR = lazy_compile(r"(?<!\\)\*")


def matches(pattern: str | None, text: str) -> bool:
    """Whether the text fits the pattern, in which `*` is any text and `\\*` is a star.

    `git log *` also matches a bare `git log`, and `git log:*` is another way to write it.
    """
    if pattern is None:
        return True
    spellings = [pattern]
    if pattern.endswith((" *", ":*")):
        spellings += [pattern[:-2], f"{pattern[:-2]} *"]
    globs = (re.sub(r"\\\*|[\[?]", lambda found: _AS_GLOB[found[0]], each) for each in spellings)
    return any(fnmatchcase(text, glob) for glob in globs)


def matches_host(pattern: str, host: str) -> bool:
    """Whether a host fits `domain:PATTERN`. Only a first `*.`, or a lone `*`, spans a dot."""
    wanted = pattern.removeprefix(DOMAIN).strip().lower().rstrip(".")
    names, wanted_names = host.lower().rstrip(".").split("."), wanted.split(".")
    if wanted_names[0] == "*" and len(names) >= len(wanted_names):
        names = names[-len(wanted_names) :]
    return len(names) == len(wanted_names) and all(map(matches, wanted_names, names))


def by_argument(rules: Rules, tool: str, arguments: Callable[[], object]) -> Iterator[Verdict]:
    """The verdicts of the denies and asks of the form `tool(argument=value)`."""
    for decision, verdict in (("deny", denied_by), ("ask", asked_by)):
        for rule in named(rules, decision, tool):
            name, is_such, wanted = (rule.pattern or "").partition("=")
            given = arguments() if is_such and name.isidentifier() else None
            if isinstance(given, dict) and name in given:
                value = "" if given[name] is None else str(given[name]).strip().casefold()
                if matches(wanted.casefold(), value) and (value or not wanted):
                    yield verdict(rule)


def fixed_part(pattern: str) -> str:
    """What comes before the first wildcard."""
    return _STAR.split(pattern)[0]


def exactly(text: str) -> str:
    return text.replace("*", "\\*")


def as_they_look(texts: Iterable[str]) -> Iterator[str]:
    """Yields each rule, and also what it looks like if it was pasted with an unusual space."""
    for text in texts:
        yield text
        if not text.isascii() and (plain := re.sub(r"\s", " ", _UNSEEN.sub("", text))) != text:
            with suppress(ValueError):
                yield str(Rule.parse(plain))


def named(rules: Rules, decision: str, *tools: str) -> list[Rule]:
    """The rules of one decision that name any of the tools."""
    if not (texts := getattr(rules, decision)):
        return []
    parsed = map(Rule.parse, texts if decision == "allow" else as_they_look(texts))
    return [rule for rule in parsed if any(matches(rule.tool, tool.lower()) for tool in tools)]


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """Returns the strictest verdict. It offers rules only if they settle every question."""
    if not (verdicts := [each for each in verdicts if each != ALLOW]):
        return ALLOW
    verdicts.insert(0, ALLOW)
    worst = max(verdicts, key=lambda each: (STRICTNESS[each.decision], bool(each.reason)))
    offers = [each.always for each in verdicts if each.decision != "allow"]
    always = (rule for offer in offers for rule in offer) if all(offers) else ()
    return replace(worst, always=tuple(dict.fromkeys(always)))


def ask(reason: str, tool: str, pattern: str | None) -> Verdict:
    """A question that the rule `tool(pattern)` would settle, if it can be written down."""
    text = str(Rule(tool.lower(), pattern))
    try:
        usable = text.isprintable() and Rule.parse(text) == (tool.lower(), pattern)
    except ValueError:
        usable = False
    return Verdict("ask", reason, (text,) if usable else ())


def denied_by(rule: Rule) -> Verdict:
    return Verdict("deny", f"the rule {rule} forbids it")


def asked_by(rule: Rule) -> Verdict:
    return Verdict("ask", f"the rule {rule} asks first")
