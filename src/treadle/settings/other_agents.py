"""Other agents' files that Treadle sees and does not use. Only the names in them are reported."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from treadle.core.errors import UsageError
from treadle.settings import config
from treadle.settings.documents import entries, some_of, users_own
from treadle.settings.mcp import server_entries
from treadle.settings.project import project_root
from treadle.settings.validation import read_toml

# Claude Code keeps its history in the same file as its servers.
MAX_STATE_BYTES = 50_000_000

_DENY = "Write `deny` rules under [permissions]."
_SETTINGS = "`treadle config` shows Treadle's own."
_ROLES = "Roles go in .treadle/agents, as Markdown."
_TEMPLATES = "Templates go in .treadle/prompts, as Markdown."
# Each is looked for in the user's folder and at the project's root. Restrictions come first.
UNUSED = {
    ".cursorignore": f"it hides no file from Treadle. {_DENY}",
    ".claudeignore": f"it hides no file from Treadle. {_DENY}",
    ".cursor/cli.json": f"Cursor's permissions do not bind. {_DENY}",
    ".codex/rules": "Codex's rules for commands do not bind. Write them under [permissions].",
    ".codex/hooks.json": "Codex's hooks do not run. Write them under [[hooks]].",
    ".cursor/hooks.json": "Cursor's hooks do not run. Write them under [[hooks]].",
    ".codex/agents": f"Codex's agents are not read. {_ROLES}",
    ".cursor/skills": "Cursor's skills are not read. Those in .agents/skills are, by both.",
    ".github/agents": f"Copilot's agents are not read. {_ROLES}",
    ".github/prompts": f"Copilot's prompts are not read. {_TEMPLATES}",
    ".gemini/commands": f"Gemini's commands are not read. {_TEMPLATES}",
    ".gemini/settings.json": f"Gemini's settings and servers are not read. {_SETTINGS}",
    "opencode.json": f"OpenCode's settings and servers are not read. {_SETTINGS}",
    ".claude/plugins/installed_plugins.json": (
        "Claude Code's plug-ins are not loaded. `treadle skills add URL` installs one's skills."
    ),
    ".claude/output-styles": "output styles are not used. Put the style in AGENTS.md, or a role.",
    ".pi/extensions": "pi's extensions do not run.",
    ".pi/settings.json": f"pi's settings are not read. {_SETTINGS}",
    ".pi/models.json": "pi's providers are not read. Write them under [providers].",
}
SERVER_FILES = (".cursor/mcp.json", ".vscode/mcp.json", ".claude/mcp.json")


class _ClaudeState(msgspec.Struct, rename="camel"):
    """What matters of `~/.claude.json`."""

    mcp_servers: dict[str, msgspec.Raw] = {}
    projects: dict[str, "_ClaudeState"] = {}


def unused_files(home: Path, cwd: Path) -> Iterator[str]:
    root = project_root(cwd)

    def both(name: str) -> list[Path]:
        return [*dict.fromkeys([root / name, users_own(name)])]

    ours = config.load(home, cwd).mcp
    for path in both(".codex/config.toml"):
        if os.path.isfile(path):
            yield from _codex_config(path, ours)
    for name, why in UNUSED.items():
        for path in both(name):
            if os.path.isfile(path) or entries(path):
                yield f"{path}: {why}"
    for path in (each for name in SERVER_FILES for each in both(name)):
        if os.path.isfile(path):
            try:
                yield from _servers(path, server_entries(path), ours)
            except UsageError:
                yield f"{path}: its MCP servers are not started. Those of .mcp.json are."
    for path in map(users_own, (".claude.json", ".claude/.claude.json")):
        yield from _servers(path, _claude_servers(path, root, cwd), ours)


def _servers(path: Path, names: Collection[str], ours: Collection[str]) -> Iterator[str]:
    if missing := [name for name in names if name not in ours]:
        yield (
            f"{path}: its MCP servers are not started ({some_of(missing)}). "
            "Copy them to .mcp.json, or use `treadle mcp add`."
        )


def _codex_config(path: Path, ours: Collection[str]) -> Iterator[str]:
    try:
        table: dict[str, Any] = read_toml(path)
    except UsageError:
        yield f"{path}: Codex's settings are not read. {_SETTINGS}"
        return
    servers = table.pop("mcp_servers", None)
    # Codex notes these for itself.
    if keys := [key for key in table if key not in ("projects", "notice")]:
        yield f"{path}: Codex's settings are not read ({some_of(keys)}). {_SETTINGS}"
    yield from _servers(path, servers if isinstance(servers, dict) else (), ours)


def _claude_servers(path: Path, *folders: Path) -> list[str]:
    if not os.path.isfile(path):
        return []
    try:
        with path.open("rb") as file:
            text = file.read(MAX_STATE_BYTES).decode("utf-8-sig")
        state = msgspec.json.decode(text, type=_ClaudeState)
    except (OSError, ValueError, RecursionError):
        return []
    here = (state.projects.get(str(folder), state) for folder in folders)
    return sorted({name for each in (state, *here) for name in each.mcp_servers})
