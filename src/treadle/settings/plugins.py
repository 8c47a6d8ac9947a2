"""Finds and imports the plug-ins that the config names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from treadle.core.errors import UsageError
from treadle.core.provider import ProviderConfig
from treadle.settings.validation import checked, suggestion

GROUP = "treadle.plugins"


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What an entry point in the group `treadle.plugins` names.

    `tools` are functions decorated with `treadle.tool`, `providers` are `[providers.NAME]` tables
    by name, and `commands` are `click` commands.
    """

    tools: Sequence[Any] = ()
    providers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    commands: Sequence[Any] = ()


class LoadedPlugins(NamedTuple):
    """What the plug-ins add up to."""

    tools: list[Any]
    providers: dict[str, ProviderConfig]
    commands: list[Any]
    warnings: list[str]


def load(names: Sequence[str]) -> LoadedPlugins:
    total = LoadedPlugins([], {}, [], [])
    for name in dict.fromkeys(names):
        try:
            plugin = _imported(name)
        except (Exception, SystemExit) as error:
            reason = error if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
            total.warnings.append(f"The plug-in {name} was left out: {reason}")
        else:
            total.tools.extend(plugin.tools)
            total.providers.update(plugin.providers)
            total.commands.extend(plugin.commands)
    return total


def providers(
    names: Sequence[str], configured: Mapping[str, ProviderConfig]
) -> dict[str, ProviderConfig]:
    """The plug-ins' providers with the config's over them. A table overrides only what it sets."""
    merged = load(names).providers
    for name, config in configured.items():
        given = {key: value for key, value in asdict(config).items() if value not in (None, {})}
        merged[name] = replace(merged.get(name, config), **given)
    return merged


@cache
def _imported(name: str) -> LoadedPlugins:
    # This import and the scan of installed packages are slow, so only a named plug-in pays.
    from importlib.metadata import entry_points

    installed = {point.name.casefold(): point for point in entry_points(group=GROUP)}
    if (point := installed.get(name.strip().casefold())) is None:
        guess = f" {suggestion(name, installed)}" if installed else ""
        hint = f"Install it in the same Python environment as Treadle.{guess}"
        raise UsageError("it is not installed", hint)
    plugin = point.load()
    if not isinstance(plugin, Plugin):
        raise UsageError(f"{point.value} is not a treadle.Plugin")
    tables = {name: dict(table) for name, table in plugin.providers.items()}
    configs = checked(tables, dict[str, ProviderConfig], "its providers")
    return LoadedPlugins(list(plugin.tools), configs, list(plugin.commands), [])
