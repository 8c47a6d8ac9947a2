"""The fields of a role as other agents spell them: its tools, and what else restricts it."""

import re
from pathlib import Path
from typing import Any, NamedTuple, get_args

from treadle.core.errors import UsageError
from treadle.core.grant import Ceiling, Grant, Names, Rule, Rules, Think
from treadle.settings.claude_rules import Anchors, allowance, restriction
from treadle.settings.claude_tools import MCP_PREFIX, is_known, our_name, their_names
from treadle.settings.documents import MarkdownFile

_TOOL = re.compile(r"([\w.*/-]+)(?: ?\(((?:[^()]|\([^()]*\))*)\))?")
_EVERY_TOOL = ("", "*", "all", "all tools", "inherit")
# Claude Code's tools for background commands. It loads skills with a tool, and we with `read`.
_JOB_TOOLS = ("bashoutput", "killbash", "killshell", "taskoutput", "taskstop")
_NEEDLESS = ("skill", "toolsearch")
# A role's paths count from the project that it works in.
_ANCHORS = Anchors(Path("."))
# Whoever may not have the first may not do its job with the second.
_ALSO_WITHHELD = {"edit": "apply_patch", "bash": "python"}
_PERMISSION_MODES = ("", "default", "manual", "acceptedits", "auto", "plan", "dontask")
_IGNORED = {
    "hooks": "`hooks` do not run. Write them under [[hooks]]",
    "permission": "`permission` does not bind. Write `tools` or `disallowedTools`",
    "permissions": "`permissions` do not bind. Write `tools` or `disallowedTools`",
    "memory": "`memory` is not kept",
    "initialprompt": "`initialPrompt` is not sent",
}


class Translated(NamedTuple):
    # In our spelling, and still as text.
    fields: dict[str, Any]
    ceiling: Grant
    # Why each field that matters is not used.
    ignored: list[str]


def translate(document: MarkdownFile, keys: tuple[str, ...], source: str) -> Translated:
    """Reads the front matter as our `keys`, which win over another agent's for the same thing."""
    given = document.fields
    fields = {key: given[spelt] for key in keys if (spelt := key.replace("_", "")) in given}
    ignored = [why for key, why in _IGNORED.items() if given.get(key)]
    # In OpenCode, this says where an agent can be used.
    if document.line("mode") in ("subagent", "primary", "all"):
        del fields["mode"]
    asking = document.line("permissionmode").lower()
    if asking not in _PERMISSION_MODES:
        spelt = document.line("permissionmode")[:40]
        ignored.append(f"`permissionMode: {spelt}` is not used, so the session's mode stays")
    if asking == "plan" or document.is_on("readonly"):
        fields["mode"] = fields.get("mode") or "read-only"
    if given.get("maxturns"):
        fields.setdefault("max_steps", given["maxturns"])
    if document.line("effort").lower() in get_args(Think):
        fields.setdefault("think", given["effort"])
    if "/" not in document.line("model") and fields.pop("model", "") not in ("", "inherit"):
        ignored.append("`model` names no provider, so the session's model stays")
    if (servers := given.get("mcpservers")) and not all(isinstance(s, str) for s in _list(servers)):
        ignored.append("the servers under `mcpServers` are not started. Put them in .mcp.json")

    listed = fields.pop("tools", given.get("allowedtools", ""))
    refused = _entries(given.get("disallowedtools", ""), f"{source}: `disallowedTools`")
    if isinstance(listed, dict):
        # OpenCode's form, in which what is not turned off stays on.
        off = [name for name, value in listed.items() if str(value).lower() != "true"]
        refused, listed = refused + _entries(off, f"{source}: `tools`"), ""
    tools, patterns = _granted(listed, source, ignored)
    fields["tools"] = "" if tools is None else [*tools]
    whole = [tool for tool, pattern in refused if not _denials(tool, pattern)]
    ceiling = Ceiling(
        never_ask=asking == "dontask",
        lasting_deny=tuple(rule for each in refused for rule in _denials(*each)),
        without_tools=(*whole, *(_ALSO_WITHHELD[each] for each in whole if each in _ALSO_WITHHELD)),
        only=(patterns,) if patterns else (),
    )
    return Translated(fields, ceiling, ignored)


def whole_tools(listed: list[str], source: str) -> tuple[str, ...]:
    """Our names for the tools that a list gives without a pattern."""
    named = _entries(listed, f"{source}: `tools`")
    return tuple(dict.fromkeys(tool for tool, pattern in named if not pattern))


def deny_rules(listed: str, source: str) -> tuple[str, ...]:
    """The rules that take away what a template's `disallowed-tools` names."""
    rules = []
    for tool, pattern in _entries(listed, f"{source}: `disallowed-tools`"):
        rules += _denials(tool, pattern) or _whole_denials(tool)
    try:
        return Rules(deny=tuple(rules)).deny
    except ValueError as error:
        raise UsageError(f"{source}: `disallowed-tools`: {error}") from None


def _granted(listed: Any, source: str, ignored: list[str]) -> tuple[Names, tuple[str, ...]]:
    """The tools that a list names, and the rules for those of which it names only a part."""
    if listed in ("*", ["*"]) or (isinstance(listed, str) and listed.lower() in _EVERY_TOOL):
        return None, ()
    named = _entries(listed, f"{source}: `tools`")
    whole = [tool for tool, pattern in named if not pattern]
    parts = {each: _allowances(*each) for each in named if each[0] not in whole}
    for tool, pattern in (each for each, rules in parts.items() if not rules):
        ignored.append(
            f"`tools` has {tool}({pattern[:40]}), which cannot be held to, so is not given"
        )
    words = (found[1] for found in _TOOL.finditer(",".join(_list(listed))))
    theirs = (word for word in words if word[0].isupper() and word.lower() not in _NEEDLESS)
    if unknown := [word for word in theirs if not is_known(word) and _ours(word) != "job"]:
        ignored.append(
            f"`tools` names {', '.join(unknown)}, which Treadle has no built-in tool for"
        )
    tools = tuple(dict.fromkeys([*whole, *(tool for (tool, _), rules in parts.items() if rules)]))
    return (None if "*" in whole else tools), tuple(r for rules in parts.values() for r in rules)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _entries(listed: Any, what: str) -> list[tuple[str, str]]:
    """Each tool in our spelling, with its pattern if that leaves anything out."""
    if not all(isinstance(item, str) for item in _list(listed)):
        raise UsageError(f"{what} is not a list of names", "Write them as `Read, Grep`.")
    text = ",".join(_list(listed))
    if {"(", ")"} & {*_TOOL.sub("", text)}:
        raise UsageError(f"{what} has a bracket without its pair", "Write `Bash(git diff *)`.")
    found = [(_ours(name), pattern.strip()) for name, pattern in _TOOL.findall(text)]
    return [(tool, "" if pattern in ("*", "**") else pattern) for tool, pattern in found]


def _ours(name: str) -> str:
    if name.startswith(MCP_PREFIX) and name.count("__") == 1 and "*" not in name:
        return f"{name}__*"
    return "job" if name.lower() in _JOB_TOOLS else our_name(name)


def _denials(tool: str, pattern: str) -> list[str]:
    """The rules that take away a part of a tool. With none, the whole tool has to go."""
    try:
        return restriction(f"{their_names(tool)[0]}({pattern})", _ANCHORS) if pattern else []
    except ValueError:
        return []


def _whole_denials(tool: str) -> list[str]:
    try:
        return restriction(their_names(tool)[0], _ANCHORS)
    except ValueError:
        return [tool]


def _allowances(tool: str, pattern: str) -> list[str]:
    """The rules for a part of a tool. With none, it cannot be given."""
    try:
        rules = allowance(f"{their_names(tool)[0]}({pattern})", _ANCHORS)
    except ValueError:
        return []
    return [str(Rule(tool, Rule.parse(each).pattern)) for each in rules]
