"""Puts what was typed after `/name` into a template or a skill, as each agent's files expect."""

import re

from treadle.core.errors import UsageError
from treadle.settings.documents import Invocation

# An awk program has fields of its own, such as $1.
_AWK = r"""\b[gmn]?awk\b(?:[^'\n]{0,80}?(?:-F ?|=)'[^'\n]{0,20}')?[^'\n]{0,80}[ ]'[^']{0,2000}'"""
_ALL = r"\$ARGUMENTS(?:\[(?P<index>\d{1,3})\]|\b)|\$\{ARGUMENTS\}"
# $10, $1.50 and $2-5M are prices.
_POSITION = r"\$(?P<position>\d)(?![.,-]?\d)"
_OTHERS = (
    r"\$\$|\$@|\$(?P<word>[A-Za-z_]\w*)"
    r"|\$\{@:(?P<start>\d{1,3})(?::(?P<count>\d{1,3}))?\}"
    r"|\$\{(?P<optional>[1-9]):-(?P<default>[^}\n]{0,1000})\}"
)
# In Claude Code's files, a single backslash keeps a placeholder from being filled.
_ESCAPE = r"(?P<escape>(?<!\\)\\)?"
_PLACEHOLDER = re.compile(f"(?P<awk>{_AWK})|{_ESCAPE}(?:(?P<all>{_ALL})|{_POSITION}|{_OTHERS})")
_ONLY_ALL = re.compile(f"{_ESCAPE}(?P<all>{_ALL})")
# Unlike in a shell, an apostrophe inside a word and a backslash are ordinary characters.
_WORD = re.compile(r"""([A-Z][A-Z0-9_]*=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_COMMAND = re.compile(r"(?<![^\s(])!`[^`\n]+`|^[ \t]*```!", re.MULTILINE)

# No prompt can be longer.
MAX_FILLED_CHARS = 2_000_000

RUN_FIRST = (
    "[The commands above that are marked with ! have not been run. Run them first, and take their "
    "output as standing in their place.]"
)
NOT_THESE = "[For this task, do not use: {}.]"


def fill(body: str, arguments: str, invocation: Invocation) -> tuple[str, bool]:
    """The text, and whether a placeholder took any of the arguments."""
    words = ["".join(parts) for parts in _WORD.findall(arguments)]
    named = {key[:-1]: "".join(value) for key, *value in _WORD.findall(arguments) if key}
    named |= {name: "".join(words[n : n + 1]) for n, name in enumerate(invocation.names)}
    agent = invocation.agent
    # Claude Code counted from 1, and now counts from 0. Only the newer files use $0.
    prose = (each for each in _PLACEHOLDER.finditer(_CODE.sub("", body)) if not each["escape"])
    first = 0 if agent == "claude" and any(each["position"] == "0" for each in prose) else 1
    # Elsewhere, with nothing to put in their place, these are more likely a shell's.
    takes_slices = agent == "pi" or (agent != "claude" and bool(words))
    taken, filled = False, 0

    def word(index: int) -> str:
        return words[index] if index < len(words) else ""

    def value_of(found: re.Match[str], token: str) -> str | None:
        if found["all"]:
            return word(int(found["index"])) if found["index"] else arguments
        if found["position"] and words and int(found["position"]) >= first:
            return word(int(found["position"]) - first)
        if found["word"]:
            return named.get(found["word"])
        if token == "$$" and agent == "codex":
            return "$"
        if token == "$@" and takes_slices:
            return arguments
        if found["start"] and takes_slices:
            rest = words[max(int(found["start"]) - 1, 0) :]
            return " ".join(rest[: int(found["count"])] if found["count"] else rest)
        if found["optional"] and takes_slices:
            return word(int(found["optional"]) - 1) or found["default"]
        return None

    def replace(found: re.Match[str]) -> str:
        nonlocal taken, filled
        if found.lastgroup == "awk":
            return _ONLY_ALL.sub(replace, found[0])
        escape, token = found["escape"] or "", found[0].removeprefix("\\")
        if escape and agent == "claude":
            is_one = found["all"] or found["position"] or found["word"] in invocation.names
            return token if is_one else found[0]
        value = value_of(found, token)
        if (filled := filled + len(value or "")) > MAX_FILLED_CHARS:
            said = (
                f"with its arguments filled in, the prompt is over {MAX_FILLED_CHARS:,} characters"
            )
            raise UsageError(said, "Put the arguments in a file, and name that.")
        taken = taken or (bool(value) and token != "$$")
        return found[0] if value is None else escape + value

    text = (_PLACEHOLDER if invocation.positional else _ONLY_ALL).sub(replace, body)
    # The model's own calls are confined, judged and recorded, so it is the one to run them.
    notes = [RUN_FIRST] if _COMMAND.search(body) else []
    notes += [NOT_THESE.format(invocation.disallowed)] if invocation.disallowed else []
    return "\n\n".join([text, *notes]), taken
