"""Adds and removes `[mcp.NAME]` tables, and leaves the rest of a config file as it was written."""

import json
import re
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from treadle.core.errors import UsageError
from treadle.settings.reading import read_text, read_toml

_HEADER = re.compile(r"^(?=[ \t]*\[.*\][ \t]*(?:#.*)?$)", re.MULTILINE)
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def add_server(path: Path, name: str, table: dict[str, Any]) -> None:
    text, data = (read_text(path), read_toml(path)) if path.exists() else ("", {})
    if name in (servers := _servers(data)):
        raise UsageError(f"{path} already has a server named {name!r}", "Remove it first.")
    lines = [f"[mcp.{_key(name)}]", *(f"{key} = {_toml(value)}" for key, value in table.items())]
    text = "\n".join([text.rstrip(), "", *lines, ""]).lstrip("\n")
    _save(path, text, servers | {name: table}, data)


def remove_server(path: Path, name: str) -> bool:
    """False if the file has no such server."""
    data = read_toml(path) if path.exists() else {}
    if name not in (servers := _servers(data)):
        return False
    del servers[name]
    kept = [
        _comments_at_end(section) if name in _servers(_parsed(section.split("\n")[0])) else section
        for section in _HEADER.split(read_text(path))
    ]
    _save(path, "".join(kept), servers, data)
    return True


def _comments_at_end(section: str) -> str:
    """They introduce the next table."""
    found = re.search(r"(?:^[ \t]*#.*\n)+\s*\Z", section, re.MULTILINE)
    return found[0] if found else ""


def _save(path: Path, text: str, servers: dict[str, Any], others: dict[str, Any]) -> None:
    """Only if the new text means exactly what was intended."""
    data = _parsed(text)
    if (_servers(data), data) != (servers, others):
        raise UsageError(f"cannot safely change {path}", "Edit its [mcp.NAME] tables yourself.")
    path = path.resolve()
    try:
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(text.encode())
        if path.exists():
            Path(file.name).chmod(path.stat().st_mode)
        Path(file.name).replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _servers(data: dict[str, Any]) -> dict[str, Any]:
    """Takes the servers out of `data`."""
    servers: object = next((data.pop(key) for key in data if key.lower() == "mcp"), {})
    return servers if isinstance(servers, dict) else {}


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.encode(errors="replace").decode())
    except tomllib.TOMLDecodeError:
        return {}


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
