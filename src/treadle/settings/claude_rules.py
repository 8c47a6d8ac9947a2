"""Puts Claude Code's permission rules in our words. No I/O.

Where the two programs differ, a rule that restricts comes out wider, and one that allows narrower.
"""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from treadle.core.grant import Rule
from treadle.settings import claude_tools
from treadle.settings.claude_tools import MCP_PREFIX

_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"(\w+)\s*:\s*(.*)")
# What a rule with no pattern covers, where that is not just our tool of the same job. Ours named
# `write` and `edit` each cover every change, and `python` runs commands too.
_WHOLE_TOOLS = {
    "bash": ("bash", "python"),
    "write": ("create",),
    "edit": ("write",),
    "notebookedit": ("write(*.ipynb)",),
    "notebookread": ("read(*.ipynb)",),
}
_READERS, _WRITERS = ("read", "grep", "find", "ls"), ("write", "edit")
_FILE_TOOLS = (*_READERS, *_WRITERS)
# The rules that stand for `Tool(parameter:value)`, by our tool, the parameter and the value.
_PARAMETERS = {
    ("bash", "run_in_background", "true"): "bash(background=true)",
    ("bash", "dangerouslyDisableSandbox", "true"): "unsandboxed",
    ("agent", "run_in_background", "true"): "agent(background=true)",
    ("agent", "isolation", "worktree"): "agent(worktree=true)",
    ("agent", "isolation", "*"): "agent(worktree=true)",
}
# Claude Code asks before it changes these, whatever a rule allows.
_PROTECTED = {".git", ".claude", ".treadle"}


class Anchors(NamedTuple):
    """Where a settings file's paths count from."""

    # The checkout that holds the file, or that the user works in.
    root: Path
    # Where `/path` and `path` start, each as the start of a pattern of ours.
    slash: str = "./"
    relative: str = "./"


def restriction(text: str, anchors: Anchors) -> list[str]:
    """Our rules for a deny or an ask. `ValueError` says why there are none."""
    name, pattern = _parts(text)
    tool = claude_tools.our_name(name)
    if name.startswith(MCP_PREFIX):
        if pattern and not (found := _PARAMETER.fullmatch(pattern)):
            raise ValueError("an MCP tool's rule takes no such pattern")
        return _checked([_mcp(name) + (f"({found[1]}={found[2]})" if pattern and found else "")])
    if "*" in name and pattern is None:
        fitting = [each for each in claude_tools.TOOLS if fnmatchcase(each, name)]
        known = [rule for each in fitting if each != "MultiEdit" for rule in _whole(each)]
        return _checked([name] if name == "*" else [*known, name])
    if not claude_tools.is_known(name) or (name.lower() == "multiedit" and pattern is None):
        raise ValueError(f"Treadle has no tool like {name}")
    if pattern is None:
        return _whole(name)
    if tool in _FILE_TOOLS:
        return _for_paths(tool, _paths(pattern, anchors, restricts=True))
    parameter = _PARAMETER.fullmatch(pattern)
    if parameter and (rule := _PARAMETERS.get((tool, parameter[1], parameter[2]))):
        return [rule]
    return _checked(_agents(pattern) if tool == "agent" else [_by_text(tool, name, pattern)])


def condition(text: str, anchors: Anchors) -> list[str]:
    """Our rules for a hook's `if`. It reads as a deny, but `src/**` is only the top's folder."""
    name, pattern = _parts(text)
    tool = claude_tools.our_name(name)
    if tool in _FILE_TOOLS and pattern and pattern.endswith("/**"):
        return _for_paths(tool, _paths(pattern, anchors, restricts=False))
    return restriction(text, anchors)


def allowance(text: str, anchors: Anchors) -> list[str]:
    """Our rules for an allow: none, if what it allows needs none here."""
    name, pattern = _parts(text)
    tool = claude_tools.our_name(name)
    if "*" in (name.split("__")[1] if name.startswith(MCP_PREFIX) else name):
        raise ValueError("an allow has to name its tool, or its MCP server")
    if name.startswith(MCP_PREFIX) and pattern is None:
        return _checked([_mcp(name)])
    if tool in _WRITERS:
        # With no path, ours would also allow changes outside the project.
        whole = "./**/*.ipynb" if name.lower() == "notebookedit" else "./"
        paths = _paths(pattern, anchors, restricts=False) if pattern else [whole]
        if _PROTECTED.intersection(paths[0].casefold().split("/")):
            raise ValueError("changing the settings of git or of an agent always asks")
        return _checked([f"write({each})" for each in paths])
    if tool in ("bash", "fetch"):
        # Ours would take `npm run test:*` to allow `npm run test:deploy` too.
        spaced = re.sub(r":\*$", " *", pattern) if pattern and tool == "bash" else pattern
        return _checked([_by_text(tool, name, spaced) if spaced else tool])
    # Reading asks only where it is guarded, as credentials are. No such rule is meant to open them.
    return []


def literal(path: str | Path) -> str:
    """A pattern of ours that matches just this path."""
    return re.sub(r"[*?\[]", r"[\g<0>]", str(path)).replace("{", "?")


def _parts(text: str) -> tuple[str, str | None]:
    if not (found := _RULE.fullmatch(text.strip())):
        raise ValueError("it is not of the form Tool or Tool(pattern)")
    pattern = re.sub(r"\\([()])", r"\1", found[2] or "").strip()
    is_a_path = claude_tools.our_name(found[1]) in _FILE_TOOLS
    return found[1], None if not pattern or (pattern == "*" and not is_a_path) else pattern


def _whole(name: str) -> list[str]:
    return list(_WHOLE_TOOLS.get(name.lower(), [claude_tools.our_name(name)]))


def _for_paths(tool: str, patterns: list[str]) -> list[str]:
    kind = "read" if tool in _READERS else "write"
    return _checked([f"{kind}({each})" for each in patterns])


def _mcp(name: str) -> str:
    names_a_server = "__" not in name.removeprefix(MCP_PREFIX) and not name.endswith("*")
    return f"{name}__*" if names_a_server else name


def _by_text(tool: str, name: str, pattern: str) -> str:
    if tool == "fetch" and not re.match(r"domain\s*:|https?://", pattern):
        raise ValueError(f"{name} takes domain:HOST")
    if tool not in ("bash", "fetch"):
        raise ValueError(f"{name} takes no pattern")
    spelt = re.sub(r"^domain\s*:\s*", "domain:", pattern) if tool == "fetch" else pattern
    return "fetch" if (tool, spelt) == ("fetch", "domain:*") else f"{tool}({spelt})"


def _agents(pattern: str) -> list[str]:
    found = _PARAMETER.fullmatch(pattern)
    key, value = found.groups() if found else ("subagent_type", pattern)
    if key == "model":
        return [f"agent(model={value if value == '*' else f'*{value}*'})"]
    if key != "subagent_type":
        raise ValueError(f"the agent tool has nothing like {pattern}")
    built_in = {"explore": ["agent(read_only=true)"], "general-purpose": ["agent(role=)"]}
    return [f"agent(role={value})", *built_in.get(value.lower(), [])]


def _paths(pattern: str, anchors: Anchors, *, restricts: bool) -> list[str]:
    """Our patterns for one in gitignore's syntax. Each of ours covers all below what it matches."""
    if pattern.startswith("!"):
        raise ValueError("a rule cannot make an exception to another")
    pattern = re.sub(r"\\(.)", lambda found: literal(found[1]), pattern.replace("[^", "[!"))
    pattern = re.sub(r"^\$(HOME|\{HOME\})/", "~/", pattern)
    if pattern == "~" or pattern.startswith(("//", "~/")):
        path = _trimmed(pattern[1:] if pattern[0] == "/" else pattern)
        # A bare name covers the same, and spares each command a search of the whole disk.
        if restricts and (name := re.fullmatch(r"/\*\*/([^/]+)", path)):
            return [name[1]]
        # The second holds in each worktree, too.
        whole, root = os.path.expanduser(path), f"{anchors.root}/"
        return [path, *([f"./{whole.removeprefix(root)}"] if whole.startswith(root) else [])]
    if pattern.startswith("/"):
        return [_trimmed(anchors.slash + pattern[1:])]
    plain = pattern.removeprefix("./")
    rest = _trimmed(plain) if restricts else plain.rstrip("/")
    floats = "/" not in rest and rest not in ("", ".", "..", "**", "*")
    is_anchored = not floats or (plain != pattern and not restricts)
    return [_trimmed(anchors.relative + ("" if is_anchored else "**/") + rest)]


def _trimmed(pattern: str) -> str:
    """Drops a last `/**`, so that a folder which is named outright needs no search."""
    trimmed = re.sub(r"(/\*\*(/\*)?)*/*$", "", pattern, count=1)
    return trimmed if trimmed not in ("", ".") else f"{trimmed}/"


def _checked(rules: list[str]) -> list[str]:
    if any("\n" in rule for rule in rules):
        raise ValueError("it has more than one line")
    return [str(Rule.parse(rule)) for rule in rules]
