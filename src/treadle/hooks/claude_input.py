"""A call as Claude Code's hooks expect to read it, and back. No I/O but resolving paths."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from treadle.core.grant import Action
from treadle.settings.claude_hooks import ClaudeHook
from treadle.settings.claude_tools import their_names
from treadle.tools.base import Outcome
from treadle.workspace import patch

Fields = dict[str, Any]
# By tool, Claude Code's name for each argument that it has under another.
NAMES = {
    "bash": {"background": "run_in_background", "unsandboxed": "dangerouslyDisableSandbox"},
    "read": {"path": "file_path"},
    "write": {"path": "file_path"},
    "edit": {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
    "grep": {"context": "-C", "limit": "head_limit"},
    "todo": {"items": "todos"},
    "agent": {"task": "prompt", "role": "subagent_type", "background": "run_in_background"},
}
ANY_AGENT = "general-purpose"
_EXIT_STATUS = re.compile(r"^\[exit status (\d+)", re.MULTILINE)


class ToolUse(NamedTuple):
    name: str
    input: Fields
    # The file is gone once the call has run.
    removes: bool = False


def uses_for(hook: ClaudeHook, action: Action, arguments: Fields, cwd: Path) -> list[ToolUse]:
    """What the hook is to hear of a call: one use for each file, and for each edit of it."""
    uses = list(uses_of(action, arguments, cwd))
    edits = [use for use in uses if use.name == "Edit"]
    if edits and not hook.matches("Edit") and hook.matches("MultiEdit"):
        uses = [use for use in uses if use.name != "Edit"] + list(_together(edits))
    # Our names count too. So a matcher can name `python`, and `Task` still finds `Agent`.
    others = [] if action.changes else [action.tool, *their_names(action.tool)]
    if any(change.path.endswith(".ipynb") for change in action.changes):
        others = ["NotebookEdit"]
    found = []
    for use in uses:
        names = [use.name, *(name for name in others if name != "NotebookRead")]
        if name := next(filter(hook.matches, names), None):
            if name == "NotebookEdit":
                use = use._replace(input=use.input | {"notebook_path": use.input["file_path"]})
            found.append(use._replace(name=name if name in their_names(action.tool) else use.name))
    return found


def response_of(use: ToolUse, outcome: Outcome) -> object:
    path = use.input.get("file_path")
    if use.name == "Bash":
        return {"stdout": outcome.text, "stderr": "", "interrupted": False, "isImage": False}
    if use.name == "Read":
        return {"type": "text", "file": {"filePath": path, "content": outcome.text}}
    if path and use.name in ("Write", "Edit", "MultiEdit", "NotebookEdit"):
        return {"filePath": path, "success": True}
    blocks = [{"type": "text", "text": outcome.text}]
    return blocks if use.name.startswith("mcp__") else {"content": blocks}


def error_of(use: ToolUse, outcome: Outcome) -> str:
    """A failed call's text. For a command, hooks go by a first line that has its exit status."""
    found = _EXIT_STATUS.findall(outcome.text) if use.name == "Bash" else []
    return f"Exit code {found[-1]}\n{outcome.text}" if found else outcome.text


def revised(action: Action, arguments: Fields, cwd: Path, updated: Fields) -> str | None:
    """Our arguments with a hook's changes, as JSON. None if those cannot be put in our words."""
    given, *more = uses_of(action, arguments, cwd)
    if more or not arguments or action.tool == "apply_patch":
        return None
    ours = {theirs: name for name, theirs in NAMES.get(action.tool, {}).items()}
    is_foreign = their_names(action.tool) == [action.tool]
    fields = {} if is_foreign else dict(arguments)
    for key, value in updated.items():
        name = ours.get(key, key)
        if is_foreign:
            fields[key] = value
        elif value == given.input.get(key) or key in ("description", "notebook_path"):
            continue
        elif action.tool == "edit" and name != "path" and "edits" in fields:
            fields["edits"] = [fields["edits"][0] | {name: value}]
        elif (action.tool, key) == ("bash", "timeout") and isinstance(value, int | float):
            fields[name] = value / 1000
        else:
            fields[name] = value
    return json.dumps(fields, ensure_ascii=False)


def uses_of(action: Action, arguments: Fields, cwd: Path) -> Iterator[ToolUse]:
    tool, names = action.tool, NAMES.get(action.tool, {})
    fields = {names.get(key, key): value for key, value in arguments.items()}
    paths = [*(change.path for change in action.changes), *action.reads]
    if tool == "apply_patch" and arguments:
        for section in patch.parse(arguments["input"]):
            yield from _of_section(section, cwd)
    elif tool == "edit" and arguments.get("edits"):
        for edit in arguments["edits"]:
            own = {names.get(key, key): value for key, value in edit.items()}
            yield _edit(paths[0], **own)
    elif tool == "edit":
        # Another agent's call, of which only the action is known.
        yield from (_edit(path, new_string=action.diff) for path in paths)
    else:
        yield ToolUse(their_names(tool)[0], fields | _spelt_out(action, fields, paths))


def _spelt_out(action: Action, fields: Fields, paths: list[str]) -> Fields:
    """The fields that have another form there, or that a hook can count on."""
    match action.tool:
        case "bash":
            timeout = {"timeout": round(fields["timeout"] * 1000)} if fields.get("timeout") else {}
            return {"command": action.command, **timeout}
        case "read" | "write" if paths:
            return {"file_path": paths[0]}
        case "grep" | "find" | "ls" if paths:
            return {"path": paths[0]}
        case "fetch":
            return {"url": action.summary, "prompt": ""}
        case "agent":
            kind = fields.get("subagent_type") or ANY_AGENT
            return {"subagent_type": kind, "description": action.summary.partition("\n")[0]}
        case "ask" if "question" in fields:
            options = [{"label": label} for label in fields.get("options") or ()]
            asked = {"question": fields["question"], "header": "", "multiSelect": False}
            return {"questions": [asked | {"options": options}]}
        case "todo":
            status = {"done": "completed"}
            items = [(each["text"], each.get("status", "pending")) for each in fields["todos"]]
            return {"todos": [{"content": text, "status": status.get(s, s)} for text, s in items]}
    return {}


def _edit(path: str, **fields: Any) -> ToolUse:
    usual = {"file_path": path, "old_string": "", "new_string": "", "replace_all": False}
    return ToolUse("Edit", usual | fields)


def _of_section(section: patch.Section, cwd: Path) -> Iterator[ToolUse]:
    def located(path: str) -> str:
        return os.path.realpath(cwd / os.path.expanduser(path))

    def side(hunk: patch.Hunk, without: str) -> str:
        return "\n".join(line[1:] for line in hunk.lines if not line.startswith(without))

    path = located(section.move_to or section.path)
    if section.verb == "Delete" or path != located(section.path):
        yield _edit(located(section.path))._replace(removes=True)
    if section.verb == "Add":
        content = "".join(f"{side(hunk, '-')}\n" for hunk in section.hunks)
        yield ToolUse("Write", {"file_path": path, "content": content})
    elif section.verb == "Update":
        for hunk in section.hunks or [patch.Hunk()]:
            yield _edit(path, old_string=side(hunk, "+"), new_string=side(hunk, "-"))


def _together(edits: list[ToolUse]) -> Iterator[ToolUse]:
    for path in dict.fromkeys(use.input["file_path"] for use in edits):
        own = [use for use in edits if use.input["file_path"] == path]
        listed = [{k: v for k, v in use.input.items() if k != "file_path"} for use in own]
        yield ToolUse("MultiEdit", {"file_path": path, "edits": listed}, own[0].removes)
