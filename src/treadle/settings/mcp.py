"""The `[mcp.NAME]` tables, and the `.mcp.json` in which other agents keep the same."""

import json
import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.regex import lazy_compile
from treadle.settings.project import MCP_FILE, project_root
from treadle.settings.validation import checked, read_text

Seconds = Annotated[float, Meta(gt=0, le=86_400)]

# The library for comments is written in Python, and takes about a second for this much.
MAX_COMMENTED_CHARS = 100_000

# Claude Code and Cursor write the first, VS Code the second.
_LISTS = ("mcpservers", "servers")
# The keys that mean something here, in lower case without - and _. The rest are other agents'.
_KEYS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers", "enabled")}
_KEYS |= {"httpurl": "url", "serverurl": "url", "environment": "env", "httpheaders": "headers"}
_KEYS |= dict.fromkeys(("enabledtools", "includetools", "allowedtools", "tools"), "enabled_tools")
_KEYS |= dict.fromkeys(("disabledtools", "excludetools", "disallowedtools"), "disabled_tools")
_IGNORED = {
    "envfile": "`envFile` is not read. Name its variables under `env`",
    "headershelper": "`headersHelper` is not run. Give `headers`, or use `treadle mcp login`",
    "oauth": "`oauth` is not read. An [mcp.NAME] table takes `issuer` and `client_id`",
    "sandboxenabled": "`sandboxEnabled` does nothing, so the server is not confined",
}
_VARIABLE = lazy_compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class McpServer(Value, frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    # How a `url` is spoken to: streamable HTTP, or the protocol's earlier transport.
    transport: Literal["http", "sse"] = "http"
    scopes: tuple[str, ...] | None = None
    # For an authorization server that does not let clients register themselves.
    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    # In place of a secret, a PEM key with which the client signs its requests for tokens.
    private_key_file: str | None = None
    signing_algorithm: str = "RS256"
    redirect_uri: str | None = None
    # With client credentials the client acts as itself, and nobody signs in.
    grant_type: Literal["authorization_code", "client_credentials"] = "authorization_code"
    enabled: bool = True
    # Patterns of the server's own names for its tools. None enables all.
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    start_timeout: Seconds = 30
    call_timeout: Seconds = 600

    def offers(self, tool: str) -> bool:
        enabled = ("*",) if self.enabled_tools is None else self.enabled_tools
        matches = partial(fnmatchcase, tool)
        return any(map(matches, enabled)) and not any(map(matches, self.disabled_tools))

    def resolved(
        self, root: Path, env: Mapping[str, str], without_keys: Mapping[str, str]
    ) -> "McpServer":
        """Checks the definition, and fills in each `${NAME}`. Only `self.env` can name a key."""
        if bool(self.command) == bool(self.url):
            raise UsageError("it needs either a command or a url")
        if self.client_id and not self.issuer:
            raise UsageError("client_id needs the issuer with which it is registered")
        if self.grant_type == "client_credentials" and not self.client_id:
            raise UsageError("client_credentials needs issuer and client_id")
        folder = dict.fromkeys(
            ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(root)
        )
        folder["userHome"] = os.path.expanduser("~")
        own = {name: _filled(value, {**env, **folder}) for name, value in self.env.items()}
        fill = partial(_filled, values={**without_keys, **folder, **own})
        key_file = self.private_key_file
        return replace(
            self,
            command=self.command and os.path.expanduser(fill(self.command)),
            args=tuple(map(fill, self.args)),
            env=own,
            cwd=str(root / os.path.expanduser(fill(self.cwd or "."))),
            url=self.url and fill(self.url),
            headers={name: fill(value) for name, value in self.headers.items()},
            client_secret=self.client_secret and fill(self.client_secret),
            private_key_file=key_file and str(root / os.path.expanduser(fill(key_file))),
        )


def _filled(text: str, values: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in values and default is None:
            raise UsageError(
                f"it uses ${{{name}}}, which is not set",
                "Set it. A provider's key counts only where the server's env names it.",
            )
        return values.get(name) or default or ""

    return _VARIABLE.sub(value_of, text)


def read_mcp_json(path: Path) -> dict[str, dict[str, Any]]:
    """The usable servers of a `.mcp.json` by name, each as a checked `[mcp.NAME]` table."""
    return _read(path)[0]


def mcp_problems(home: Path, cwd: Path) -> list[str]:
    path = project_root(cwd) / MCP_FILE
    return _read(path)[1] if os.path.exists(path) else []


def server_entries(path: Path) -> dict[str, Any]:
    """What the file says of each server, unchecked."""
    top = _object(_parsed(path), f"{path}: the file")
    lists = [top[key] for key in top if _folded(key) in _LISTS] or [top]
    return {
        name: entry
        for each in lists
        for name, entry in _object(each, f"{path}: mcpServers").items()
        # Where JSON has no comments, people write them as keys.
        if isinstance(entry, dict) or not name.startswith(("$", "_", "//", "#", "inputs"))
    }


def _read(path: Path) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The servers, and what is left out. A broken server costs only itself."""
    tables, problems = {}, []
    for name, entry in server_entries(path).items():
        source = f"{path}: the server {name}"
        try:
            given = {_folded(k): v for k, v in _object(entry, source).items() if v is not None}
            tables[name] = _table(given, source)
            problems += [f"{source}: {why}." for key, why in _IGNORED.items() if given.get(key)]
        except UsageError as error:
            problems.append(error.as_line)
    return tables, problems


def _parsed(path: Path) -> Any:
    text = read_text(path).strip() or "{}"
    try:
        try:
            return json.loads(text)
        except ValueError as error:
            if len(text) > MAX_COMMENTED_CHARS:
                hint = f"Only a file of up to {MAX_COMMENTED_CHARS:,} characters may have comments."
                raise UsageError(f"{path} is not valid JSON: {error}", hint) from None
            import json5

            return json5.loads(text)
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("<string>:", "line ")
        raise UsageError(f"{path} is not valid JSON: {reason}") from None


def _folded(key: object) -> str:
    return re.sub(r"[-_\s]", "", str(key).lower())


def _object(data: Any, what: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise UsageError(
            f"{what} must be a JSON object",
            'Write {"mcpServers": {"NAME": {"command": "…", "args": ["…"]}}}.',
        )
    return data


def _table(given: dict[str, Any], source: str) -> dict[str, Any]:
    table = {_KEYS[key]: value for key, value in given.items() if key in _KEYS}
    for key in ("env", "headers"):
        if isinstance(table.get(key), dict):
            table[key] = {name: _text(value) for name, value in table[key].items()}
    if isinstance(table.get("args"), list):
        table["args"] = [*map(_text, table["args"])]
    if isinstance(words := table.get("command"), list) and words and "args" not in table:
        table["command"], *table["args"] = words
    kind = _folded(given.get("type") or given.get("transport") or given.get("transporttype"))
    if kind in ("ws", "websocket"):
        raise UsageError(f"{source} uses WebSocket", "Treadle speaks stdio, HTTP and SSE.")
    if kind == "sse":
        table["transport"] = "sse"
    if _folded(given.get("disabled")) in ("true", "1"):
        table["enabled"] = False
    server = checked(table, McpServer, source)
    if server.enabled and bool(server.command) == bool(server.url):
        raise UsageError(f"{source} needs either a command or a url")
    if server.enabled and "${input:" in repr(table):
        raise UsageError(f"{source} has VS Code ask for an ${{input:…}}", "Write ${VARIABLE}.")
    return table


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
