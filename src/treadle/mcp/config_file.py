"""Adds and removes `[mcp.NAME]` tables, and leaves the rest of a config file as it was written."""

import re
import tomllib
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import tomlkit

from treadle.core.errors import UsageError
from treadle.settings.validation import read_text, read_toml
from treadle.util.files import replace_file

_CLOSING_COMMENTS = re.compile(r"(?:^[ \t]*#.*\n)+\s*\Z", re.MULTILINE)


def add_server(path: Path, name: str, table: dict[str, Any]) -> None:
    text, data = (read_text(path), read_toml(path)) if path.exists() else ("", {})
    key = _spelling(data)
    if name in (servers := _servers(data)):
        raise UsageError(f"{path} already has a server named {name!r}", "Remove it first.")
    # At the end, where it cannot come between a comment and the table that the comment is about.
    text = f"{text.rstrip()}\n\n{tomlkit.dumps({key: {name: table}})}".lstrip("\n")
    _save(path, text, servers | {name: table}, data)


def remove_server(path: Path, name: str) -> bool:
    """False if the file has no such server."""
    data = read_toml(path) if path.exists() else {}
    if name not in (servers := _servers(data)):
        return False
    del servers[name]
    document: Any = tomlkit.parse(text := read_text(path))
    del document[_spelling(document)][name]
    _save(path, _with_comments(text, tomlkit.dumps(document)), servers, data)
    return True


def _with_comments(before: str, after: str) -> str:
    """tomlkit takes a table's closing comments away with it, though they introduce the next."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    kept = []
    for change, begin, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
        kept += new[first:last]
        if change == "delete":
            kept += _CLOSING_COMMENTS.findall("".join(old[begin:end]))
    return "".join(kept)


def _save(path: Path, text: str, servers: dict[str, Any], others: dict[str, Any]) -> None:
    """Only if the new text means exactly what was intended."""
    data = _parsed(text)
    if (_servers(data), data) != (servers, others):
        raise UsageError(f"cannot safely change {path}", "Edit its [mcp.NAME] tables yourself.")
    path = path.resolve()
    try:
        path.parent.mkdir(exist_ok=True)
        replace_file(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _spelling(data: dict[str, Any]) -> str:
    return next((key for key in data if key.lower() == "mcp"), "mcp")


def _servers(data: dict[str, Any]) -> dict[str, Any]:
    """Takes the servers out of `data`."""
    servers: object = data.pop(_spelling(data), {})
    return servers if isinstance(servers, dict) else {}


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.encode(errors="replace").decode())
    except tomllib.TOMLDecodeError:
        return {}
