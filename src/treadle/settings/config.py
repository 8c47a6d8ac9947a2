"""The config files: the home's, and over it the project's."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import DEFAULT_MAX_STEPS, Rules
from treadle.core.provider import ProviderConfig
from treadle.settings.hooks import Hook
from treadle.settings.mcp import McpServer
from treadle.settings.options import Count, Options, from_environment, merged
from treadle.settings.reading import checked, read_toml, respelt
from treadle.settings.sandbox import SandboxConfig
from treadle.settings.search import SearchConfig

FILE_NAME = "config.toml"
PROJECT_FOLDER = ".treadle"
# Whoever wrote the repository must not choose where code and keys go, or what runs unasked.
HOME_ONLY = ("base_url", "providers", "mode")
SECRET_KEY = re.compile(r"\.(headers|env)\.|\.key_command$")


class AgentLimits(Value, frozen=True):
    depth: Annotated[int, Meta(ge=0, le=8)] = 1
    width: Count = 20


class ConfigFile(Options, total=False):
    providers: dict[str, ProviderConfig]
    agents: AgentLimits
    permissions: Rules
    sandbox: SandboxConfig
    mcp: dict[str, McpServer]
    hooks: tuple[Hook, ...]
    search: SearchConfig
    plugins: tuple[str, ...]


class Config(Value, frozen=True):
    options: Options
    # Each value that a file sets, by its dotted name, with the file.
    origins: dict[str, tuple[Any, str]]
    providers: dict[str, ProviderConfig] = {}
    agents: AgentLimits = AgentLimits()
    permissions: Rules = Rules()
    sandbox: SandboxConfig = SandboxConfig()
    mcp: dict[str, McpServer] = {}
    hooks: tuple[Hook, ...] = ()
    search: SearchConfig | None = None
    plugins: tuple[str, ...] = ()


def load(home: Path, cwd: Path) -> Config:
    options, origins = Options(), {}
    tables: dict[str, Any] = {}
    for path in files(home, cwd):
        data = respelt(read_toml(path), ConfigFile, str(path))
        values = checked(data, ConfigFile, str(path))
        if path.parent != home and (refused := [key for key in HOME_ONLY if key in data]):
            raise UsageError(
                f"{path}: a project cannot set {refused[0]}", f"Move it to {home / FILE_NAME}."
            )
        own = {key: value for key, value in values.items() if key in Options.__optional_keys__}
        options = merged(options, cast(Options, own))
        tables = _overlay(tables, {key: value for key, value in data.items() if key not in own})
        origins.update({name: (value, str(path)) for name, value in _leaves(data)})
    return Config(options, origins, **cast(Any, checked(tables, ConfigFile, "the config")))


def effective(config: Config, env: Mapping[str, str]) -> dict[str, tuple[Any, str]]:
    """Each setting by its dotted name, with its value and its source. Secrets are left out."""
    defaults = {"mode": "auto", "max_steps": DEFAULT_MAX_STEPS}
    defaults |= dict(_leaves(msgspec.to_builtins({"agents": AgentLimits()})))
    values = {key: (value, "default") for key, value in defaults.items()} | config.origins
    values |= {key: (value, "environment") for key, value in from_environment(env).items()}
    return {
        key: ("(hidden)" if SECRET_KEY.search(key) else value, source)
        for key, (value, source) in sorted(values.items())
    }


def files(home: Path, cwd: Path) -> list[Path]:
    candidates = [home / FILE_NAME, project_root(cwd) / PROJECT_FOLDER / FILE_NAME]
    return [path for path in dict.fromkeys(candidates) if path.exists()]


def project_root(cwd: Path) -> Path:
    """The top of the repository, or else the directory itself."""
    return next((path for path in (cwd, *cwd.parents) if (path / ".git").exists()), cwd)


def _overlay(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlay(below.get(key), value) for key, value in above.items()}
    return above


def _leaves(table: dict[str, Any], place: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{place}{key}.")
        else:
            yield place + key, value
