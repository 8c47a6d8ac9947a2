"""The `[mcp.NAME]` tables, and the `.mcp.json` in which other agents keep the same."""

import json
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.settings.validation import checked, read_text

Seconds = Annotated[float, Meta(gt=0, le=86_400)]

# Claude Code and Cursor write the first, VS Code the second.
_LISTS = ("mcpservers", "servers")
# The keys that mean something here, in lower case. The rest belong to other agents.
_KEYS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers", "enabled")}
_KEYS |= {"httpurl": "url", "serverurl": "url"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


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
    start_timeout: Seconds = 30
    call_timeout: Seconds = 600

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
        folder = {"workspaceFolder": str(root)}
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
    """The servers of a `.mcp.json` by name, each as a checked `[mcp.NAME]` table."""
    try:
        data = json.loads(read_text(path).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    top = _object(data, path, "the file")
    servers = next((top[key] for key in top if key.lower() in _LISTS), top)
    tables = {
        name: _table(_object(entry, path, name))
        for name, entry in _object(servers, path, "mcpServers").items()
        if name != "$schema"
    }
    for name, table in tables.items():
        checked(table, McpServer, f"{path}: {name}")
    return tables


def _object(data: Any, path: Path, what: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise UsageError(
            f"{path}: {what} must be a JSON object",
            'Write {"mcpServers": {"NAME": {"command": "…", "args": ["…"]}}}.',
        )
    return data


def _table(entry: dict[str, Any]) -> dict[str, Any]:
    given = {key.lower(): value for key, value in entry.items() if value is not None}
    table = {_KEYS[key]: value for key, value in given.items() if key in _KEYS}
    if isinstance(env := table.get("env"), dict):
        table["env"] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in env.items()}
    if str(given.get("type")).lower() == "sse":
        table["transport"] = "sse"
    if given.get("disabled") is True:
        table["enabled"] = False
    return table
