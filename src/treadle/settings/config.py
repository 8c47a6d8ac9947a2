"""The config files: the home's, and over it the project's."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast, get_args

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import DEFAULT_MAX_STEPS, Rules
from treadle.core.provider import ProviderConfig
from treadle.core.regex import lazy_compile
from treadle.settings import trust
from treadle.settings.acp import AcpAgent
from treadle.settings.mcp import McpServer, read_mcp_json
from treadle.settings.options import Options, from_environment, merged, seconds_in
from treadle.settings.project import MCP_FILE, PROJECT_FOLDER, claude_files, project_root
from treadle.settings.tables import (
    AgentLimits,
    BudgetConfig,
    ChatConfig,
    Hook,
    KernelLimits,
    QueueConfig,
    SandboxConfig,
    SearchConfig,
    Target,
    VaultConfig,
    WorkerConfig,
    WorkspaceConfig,
)
from treadle.settings.terminal import TerminalConfig
from treadle.settings.validation import checked, folded_key, read_toml, respelt

if TYPE_CHECKING:
    from treadle.settings.claude_hooks import ClaudeHook

FILE_NAME = "config.toml"
# A later file adds to these lists, and replaces any other.
ACCUMULATED = {"permissions.allow", "permissions.ask", "permissions.deny", "hooks", "plugins"}
SECRET_KEY = lazy_compile(r"\.(headers|env)\.|\.(key_command|client_secret)$|^(hooks|notify)\.url$")
# A URL's credentials and its query.
URL_SECRET = lazy_compile(r"(?<=//)[^/]*(?=@)|(?<=\?).+")

Table = dict[str, Any]


class Config(Value, frozen=True):
    options: Options
    # Each value that a file sets, by its dotted name, with the file.
    origins: dict[str, tuple[Any, str]]
    providers: dict[str, ProviderConfig] = {}
    # The model when none is named. Unlike `model`, it gives way to the terminal UI's last choice.
    default_model: str | None = None
    # What `/model cycle` goes through, in place of the recent choices.
    cycle_models: tuple[str, ...] = ()
    agents: AgentLimits = AgentLimits()
    kernel: KernelLimits = KernelLimits()
    permissions: Rules = Rules()
    sandbox: SandboxConfig = SandboxConfig()
    workspace: WorkspaceConfig = WorkspaceConfig()
    worker: WorkerConfig = WorkerConfig()
    # Those of the sandbox's hosts that came with a fleet run, and must not lead to this machine.
    far_hosts: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = {}
    acp: dict[str, AcpAgent] = {}
    hooks: tuple[Hook, ...] = ()
    # Those of `hooks` that only the project's config has.
    project_hooks: tuple[Hook, ...] = ()
    search: SearchConfig | None = None
    notify: Target | None = None
    budget: BudgetConfig = BudgetConfig()
    vault: VaultConfig | None = None
    queue: QueueConfig = QueueConfig()
    chat: ChatConfig = ChatConfig()
    terminal: TerminalConfig = TerminalConfig()
    plugins: tuple[str, ...] = ()
    # The names of what the project sets to no effect, because it is not trusted.
    left_out: tuple[str, ...] = ()
    # How much of Claude Code's settings counts. Their rules are among the `permissions`.
    claude_settings: Literal["all", "project", "restrictions", "none"] = "all"
    claude_hooks: "tuple[ClaudeHook, ...]" = ()
    # The scripts of the project's hooks among those, as they were trusted.
    claude_scripts: trust.Fingerprint = {}


_WORKED_OUT = (
    *("options", "origins", "left_out", "far_hosts"),
    *("project_hooks", "claude_hooks", "claude_scripts"),
)
# TOML has no null: of a table's `X | None`, a file can give only the `X`.
_TABLES = {
    name: get_args(kind)[0] if isinstance(kind, UnionType) else kind
    for name, kind in Config.__annotations__.items()
    if name not in _WORKED_OUT
}
# What a file may set. It is a dict, so that what the file leaves out stays out.
ConfigFile = cast(Any, TypedDict)("ConfigFile", Options.__annotations__ | _TABLES, total=False)


def load(home: Path, cwd: Path) -> Config:
    """The effective config. Of an untrusted project, it has only the rules that restrict."""
    root, own = project_root(cwd), home / FILE_NAME
    layers = {path: read_layer(path) for path in [own] if os.path.exists(path)}
    left_out: list[str] = []
    if theirs := project_files(home, root):
        trusted = trust.trusts_own_files(home, root)
        for path in theirs:
            layers[path], dropped = (read_layer(path), []) if trusted else _restrictions(path)
            left_out += dropped
            for name in {"terminal", "worker"}.intersection(layers[path]):
                raise UsageError(f"{path}: a project cannot set [{name}]", f"Move it to {own}.")
            if "claude_settings" in layers[path]:
                raise UsageError(
                    f"{path}: a project cannot set claude_settings", f"Move it to {own}."
                )
    if not claude_files(cwd):
        return _combined(layers, own, tuple(left_out))
    from treadle.settings import claude

    found = claude.in_effect(home, cwd)
    for path, rules in found.rules.items():
        layers[path] = {"permissions": {key: each for key, each in rules.items() if each}}
    config = _combined(layers, own, (*left_out, *found.untrusted))
    return replace(config, claude_hooks=found.hooks, claude_scripts=found.scripts)


def claude_problems(home: Path, cwd: Path) -> list[str]:
    """What Claude Code's settings have, and a run does not use."""
    if not claude_files(cwd):
        return []
    from treadle.settings import claude

    found = claude.in_effect(home, cwd)
    return found.problems + found.untrusted_allows


def terminal(home: Path) -> TerminalConfig:
    """The terminal UI's table, which is the same in every project."""
    own = home / FILE_NAME
    table = read_toml(own) if os.path.exists(own) else {}
    found: Any = next((table[key] for key in table if folded_key(key) == "terminal"), {})
    values: Any = checked({"terminal": found}, ConfigFile, str(own)) if found else {}
    return cast(TerminalConfig, values.get("terminal", TerminalConfig()))


def read_layer(path: Path) -> Table:
    """One file's settings, checked, with their keys spelt as `ConfigFile` spells them."""
    data = {"mcp": read_mcp_json(path)} if path.name == MCP_FILE else read_toml(path)
    table: Table = respelt(data, ConfigFile, str(path))
    if (timeout := checked(table, ConfigFile, str(path)).get("timeout")) is not None:
        seconds_in(timeout, f"{path}: timeout: ")
    return table


def project_config(root: Path) -> Path:
    return root / PROJECT_FOLDER / FILE_NAME


def project_files(home: Path, root: Path) -> list[Path]:
    """Lists the project's config files, weakest first.

    In the user's own directory, `.treadle` is the home and not a project's.
    """
    present = filter(os.path.exists, (root / MCP_FILE, project_config(root)))
    return [path for path in present if path.parent.resolve() != home.resolve()]


def files(home: Path, cwd: Path) -> list[Path]:
    return [*filter(os.path.exists, [home / FILE_NAME]), *project_files(home, project_root(cwd))]


def effective(config: Config, env: Mapping[str, str]) -> dict[str, tuple[Any, str]]:
    """Each setting by its dotted name, with its value and its source. Secrets are left out."""
    defaults = {"mode": "auto", "max_steps": DEFAULT_MAX_STEPS}
    tables = {"agents": AgentLimits(), "kernel": KernelLimits(), "sandbox": SandboxConfig()}
    tables["queue"] = QueueConfig()
    defaults |= dict(leaves(msgspec.to_builtins(tables)))
    values = {key: (value, "default") for key, value in defaults.items()} | config.origins
    given = from_environment(env)
    dropped = config.options.keys() - merged(config.options, given).keys()
    values |= {key: (value, "environment") for key, value in given.items()}
    return {
        key: (masked(key, value), source)
        for key, (value, source) in sorted(values.items())
        if key not in dropped
    }


def untrusted_notice(config: Config) -> str:
    """Says what an untrusted project's config has lost, if anything."""
    if not config.left_out:
        return ""
    return (
        "This project is not trusted, or has changed since it was. "
        f"Left out: {', '.join(config.left_out)}. `treadle trust` shows and enables them."
    )


def leaves(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not a table, by its dotted name."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _restrictions(path: Path) -> tuple[Table, list[str]]:
    """What an untrusted file may say, and the names of what else it says."""
    if path.name == MCP_FILE:
        return {}, [MCP_FILE]
    table = read_layer(path)
    rules = table.pop("permissions", {})
    dropped = [*table, *(["permissions.allow"] if rules.get("allow") else [])]
    return {"permissions": {key: rules[key] for key in ("ask", "deny") if key in rules}}, dropped


def _combined(layers: dict[Path, Table], users: Path, left_out: tuple[str, ...]) -> Config:
    options = Options()
    tables: Table = {}
    sources: dict[str, list[str]] = {}
    for path, layer in layers.items():
        own = {key: value for key, value in layer.items() if key in Options.__optional_keys__}
        options = merged(options, checked(own, Options, str(path)))
        tables = overlay(tables, {key: layer[key] for key in layer if key not in own}, "")
        for name, _ in leaves(layer):
            sources[name] = [*(sources.get(name, ()) if name in ACCUMULATED else ()), str(path)]
    origins = {name: (value, ", ".join(sources[name])) for name, value in leaves(options | tables)}
    values: Any = checked(tables, ConfigFile, " with ".join(map(str, layers))) if tables else {}
    # The URL is for that model's provider, and must not get another's credentials.
    if "base_url" in options and "default_model" in values:
        options = Options(model=values["default_model"]) | options
    theirs = values.get("hooks", ())[len(layers.get(users, {}).get("hooks", ())) :]
    return Config(options, origins, left_out=left_out, project_hooks=theirs, **values)


def overlay(below: Any, above: Any, name: str) -> Any:
    if name in ACCUMULATED and below:
        return below + [item for item in above if item not in below]
    # Half of one service and half of another would send the first's secrets to the second.
    whole = name in ("search", "notify", "vault") or name.startswith(("mcp.", "acp.", "chat."))
    if isinstance(below, dict) and isinstance(above, dict) and not whole:
        prefix = f"{name}." if name else ""
        return below | {key: overlay(below.get(key), above[key], prefix + key) for key in above}
    return above


def masked(name: str, value: Any) -> Any:
    if SECRET_KEY.search(name):
        return "(hidden)"
    if isinstance(value, dict):
        return {key: masked(f"{name}.{key}", each) for key, each in value.items()}
    if isinstance(value, list):
        return [masked(name, each) for each in value]
    return URL_SECRET.sub("(hidden)", value) if name.endswith("url") else value
