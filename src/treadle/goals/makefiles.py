"""Reads just enough of a Makefile or a justfile to tell what it includes and what a target runs."""

import re
from collections.abc import Iterable, Iterator

_ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*(?::{1,3}|[?+!])?=\s*(.*)")
_INCLUDE = re.compile(r"(?:-?include|sinclude|import\??)\s+(.*)")
_RULE = re.compile(r"([^:#]+)::?(?![:=])([^;#]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$[({]([\w.-]+)[)}]|\{\{\s*([\w-]+)\s*\}\}")
_WILDCARD = re.compile(r"\$\(wildcard ([^()]*)\)")
MAX_EXPANSIONS = 5
MAX_LINE_CHARS = 10_000


class Makefile:
    def __init__(self) -> None:
        self._variables = {"MAKE": "make", "CURDIR": "."}
        # Each target's prerequisites and commands, the default target first.
        self._rules: dict[str, tuple[list[str], list[str]]] = {}

    def read(self, text: str) -> Iterator[str]:
        """Yields each name or glob that the text includes, for the caller to read at that point."""
        targets: list[str] = []
        for line in text.replace("\\\n", " ").splitlines():
            bare, commands = line.partition("#")[0].strip(), []
            if line.startswith("\t") or (line.startswith(" ") and targets):
                commands = [line]
            elif found := _ASSIGNMENT.fullmatch(bare):
                self._variables[found[1]], targets = found[2].strip("'\""), []
            elif found := _INCLUDE.fullmatch(bare):
                names = _WILDCARD.sub(r"\1", self._expanded(found[1]))
                # What a function or an unknown variable gives cannot be told.
                names = re.sub(r"\S*\$\(.*\)\S*|\S*\$\S*", "", names)
                yield from (name.strip("'\"") for name in names.split())
            elif found := _RULE.match(line):
                targets, commands = self._expanded(found[1]).lstrip("@").split(), [found[3] or ""]
                for target in targets:
                    needs, _ = self._rules.setdefault(target, ([], []))
                    needs += self._expanded(found[2]).split()
            for target in targets:
                self._rules[target][1].extend(filter(None, commands))

    def makes(self, name: str) -> bool:
        return any(self._rules.get(name, ([], []))[1])

    def commands(self, wanted: Iterable[str]) -> Iterator[str]:
        """Those of the targets among these words, or of the default one, and of what they need."""
        pending = [name for name in wanted if name in self._rules]
        pending = pending or [name for name in self._rules if not name.startswith(".")][:1]
        seen = set()
        while pending:
            if (target := pending.pop()) in self._rules and target not in seen:
                seen.add(target)
                needs, lines = self._rules[target]
                pending += needs
                for line in lines:
                    yield self._expanded(line).lstrip(" \t@+-").replace("$$", "$")

    def _expanded(self, text: str) -> str:
        for _ in range(MAX_EXPANSIONS):
            text = _REFERENCE.sub(lambda m: self._variables.get(m[1] or m[2], m[0]), text)
            text = text[:MAX_LINE_CHARS]
        return text
