"""Rewrites a call in another agent's spelling as the call of ours that does the same. No I/O."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core.content import ToolCall
from treadle.tools import spellings
from treadle.tools.base import Tool
from treadle.tools.schema import accepted_by
from treadle.tools.spellings import Fields

SHELLS = ("bash", "sh", "zsh")
PATCH_BEGINS = "*** Begin Patch"
# What a conversion raises when it is given a value of the wrong kind.
UNFIT = (TypeError, ValueError, LookupError, OverflowError)


def canonical(call: ToolCall, tools: Mapping[str, Tool[Any]], cwd: str) -> ToolCall:
    """What cannot be put in our words stays as it is, for the refusal to name."""
    given = _decoded(call.arguments)
    name = call.name if call.name in tools else _tool_meant(call.name, given, tools)
    if name is None or not tools[name].takes_other_spellings:
        return call
    if name == "apply_patch" and isinstance(given, str) and PATCH_BEGINS in given:
        given = {"input": given}
    elif not isinstance(given, dict):
        return replace(call, name=name)
    fields: type = tools[name].arguments
    schema = accepted_by(fields)
    if name == "bash":
        given = _with_command_line(given, cwd)
    elif name == "edit":
        given = _with_edits(given, schema["properties"]["edits"])
    try:
        arguments = msgspec.json.encode(_respelled(name, given, schema)).decode()
    except (UnicodeError, RecursionError):
        return replace(call, name=name)
    return replace(call, name=name, arguments=arguments)


def _decoded(text: str) -> Any:
    """JSON, even inside a JSON string or with raw line breaks in its strings; or else the text."""
    value: Any = text
    with suppress(ValueError, RecursionError):
        while isinstance(value, str):
            value = json.loads(value, strict=False, parse_constant=int)
    return value


def _tool_meant(name: str, given: Any, tools: Mapping[str, Tool[Any]]) -> str | None:
    def plain(name: str) -> str:
        return name.removeprefix("functions.").replace("_", "").lower()

    ours = {plain(each): each for each in tools}
    ours |= {plain(it): our for our, others in spellings.TOOLS.items() for it in others.split()}
    command = str(given.get("command")) if isinstance(given, dict) else ""
    for editor in spellings.EDITORS.split():
        ours[plain(editor)] = spellings.EDITOR_COMMANDS.get(command, "edit")
    meant = ours.get(plain(name))
    return meant if meant in tools else None


def _snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", lambda found: f"_{found[0].lower()}", key)


def _with_command_line(given: Fields, cwd: str) -> Fields:
    """A list of words becomes a line, and the working directory becomes a dot."""

    def line(words: Any) -> Any:
        if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
            return words
        match words:
            case [shell, "-c" | "-lc", script] if os.path.basename(shell) in SHELLS:
                return script
            case [whole]:
                return whole
        return shlex.join(words)

    return {
        key: line(value) if key in ("command", "cmd") else "." if value == cwd else value
        for key, value in given.items()
    }


def _with_edits(given: Fields, schema: Fields) -> Fields:
    """Most agents take one replacement, with its arguments beside the path."""
    known = {*schema["items"]["properties"], *spellings.ARGUMENTS["edit.edits"]}
    single = {key: value for key, value in given.items() if _snake_case(key) in known}
    rest = {key: value for key, value in given.items() if key not in single}
    if single and given.get("edits") is None:
        return rest | {"edits": [single]}
    return given


def _respelled(kind: str, given: Fields, schema: Fields) -> Fields:
    ours, table = schema.get("properties", {}), spellings.ARGUMENTS.get(kind, {})
    fields = {key: value for key, value in given.items() if key in ours and value is not None}
    left: Fields = {}
    to_convert: dict[str, tuple[str, Any]] = {}
    for key, value in given.items():
        if key in ours or value is None:
            continue
        name = _snake_case(key)
        meaning = name if name in ours else table.get(name)
        if callable(meaning) and name not in to_convert:
            to_convert[name] = key, value
            continue
        meant = {meaning: value} if isinstance(meaning, str) else _choice(meaning, value)
        if meant is None or any(fields.get(each, it) != it for each, it in meant.items()):
            left[key] = value
        else:
            # Only `unsandboxed` can be lacking, and then there is no sandbox.
            fields |= {each: it for each, it in meant.items() if each in ours}
    for name, convert in table.items():
        if name in to_convert and callable(convert):
            key, value = to_convert[name]
            try:
                fields |= convert(_truth(value), fields)
            except UNFIT:
                left[key] = value
    # In the schema's order, since a front end shows a call by its first argument.
    present = [key for key in ours if fields.get(key) is not None]
    return {key: _value(kind, key, fields[key], ours[key]) for key in present} | left


def _choice(choices: Any, value: Any) -> Fields | None:
    if isinstance(choices, Mapping) and isinstance(value, str | int):
        return choices.get(_truth(value))
    return None


def _truth(value: Any) -> Any:
    return {"true": True, "false": False}.get(value, value) if isinstance(value, str) else value


def _value(kind: str, key: str, value: Any, schema: Fields) -> Any:
    if schema.get("type") != "array":
        return spellings.VALUES.get((kind, key, value), value) if isinstance(value, str) else value
    items = _decoded(value) if isinstance(value, str) else value
    items = [items] if isinstance(items, dict) else items
    if not isinstance(items, list):
        return value
    return [
        _respelled(f"{kind}.{key}", item, schema["items"]) if isinstance(item, dict) else item
        for item in items
    ]
