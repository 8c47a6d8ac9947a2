"""Roles: Markdown files that give an agent a prompt, and perhaps a model, tools and limits.

The layers, weakest first: the home's config, the user's file, the project's file, the task's flags.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import (
    NO_STEP_LIMIT,
    Ceiling,
    Grant,
    Limits,
    Mode,
    Names,
    RunSettings,
    Think,
    common,
    least,
    strictest,
)
from treadle.core.regex import lazy_compile
from treadle.settings import options as opt
from treadle.settings import trust
from treadle.settings.documents import (
    Discovered,
    collect,
    folders,
    ignored_fields,
    markdown_below,
    read_document,
    some_of,
)
from treadle.settings.project import project_root
from treadle.settings.validation import checked, suggestion

# Every request carries the list.
MAX_ROLES_LISTED = 30
# Claude Code writes whole dialogues into a description, each with `\n` for its line ends.
_EXAMPLES = lazy_compile(r"(?:\bExamples?:(?:\s|\\n|-)*)?<example>.*")

_LIMITS = ("max_steps", "max_tokens", "max_cost", "timeout")
_LISTS = ("tools", "skills", "mcp")
_SCALARS = ("model", "mode", "think", *_LIMITS)
SETTINGS = (*_SCALARS, *_LISTS, "prompt")

# Whether a rule denies reading a resolved path.
Denied = Callable[[str], bool]


class Role(NamedTuple):
    name: str
    description: str
    path: Path
    prompt: str
    # The user wrote it or has trusted it.
    trusted: bool
    model: str | None = None
    tools: Names = None
    mode: Mode | None = None
    think: Think | None = None
    skills: Names = None
    mcp: Names = None
    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    # In seconds.
    timeout: float | None = None
    # The file that each setting comes from, where that is not `path`.
    sources: Mapping[str, Path] = {}
    # What else it restricts, which no layer and no flag lifts.
    ceiling: Grant = Ceiling()
    # As a helper, it works in a worktree of its own.
    isolated: bool = False
    # For each of its files, why the fields that matter and are not used are not.
    ignored: Mapping[Path, list[str]] = {}

    def settings(self) -> dict[str, Any]:
        """The settings that the role gives a value."""
        return {key: value for key in SETTINGS if (value := getattr(self, key)) not in (None, "")}


def list_roles(home: Path, cwd: Path, denied: Denied = lambda path: False) -> Discovered[Role]:
    """Finds the user's and the project's roles. To show them to a model, say what is `denied`."""
    users, projects = folders(home, cwd, "agents", ".claude/agents")
    own = [path for folder in users for path in markdown_below(folder)]
    theirs = {path: folder for folder in projects for path in markdown_below(folder)}
    root = project_root(cwd)
    vouched = [path for path, folder in theirs.items() if folder.parents[1] == root]
    if vouched and trust.trusts_own_files(home, root):
        own += vouched
    layered: dict[str, Role] = {}

    def read(path: Path) -> Role:
        # Before parsing, whose complaints quote the file.
        if denied(os.path.realpath(path)):
            raise UsageError(f"a deny rule forbids reading {path}")
        role = _read(path, path in own)
        below = layered.get(name := role.name.casefold())
        layered[name] = _over(below, role) if below else role
        return layered[name]

    return collect(own + [path for path in theirs if path not in own], read)


def role_problems(home: Path, cwd: Path) -> list[str]:
    roles, problems = list_roles(home, cwd)
    if unlisted := [*roles][MAX_ROLES_LISTED:]:
        problems.append(
            f"the model is told of {MAX_ROLES_LISTED} roles, and not of {some_of(unlisted)}. "
            "Name one in your prompt, or with --role."
        )
    ignored = {path: why for role in roles.values() for path, why in role.ignored.items()}
    return problems + ignored_fields(ignored)


def _over(below: Role, above: Role) -> Role:
    """Lays a role over another, key by key. An untrusted one only narrows a trusted one."""
    values = above.settings()
    both: dict[str, Any] = {
        "ceiling": below.ceiling.narrow(above.ceiling),
        "isolated": below.isolated or above.isolated,
        "ignored": {**below.ignored, **above.ignored},
    }
    if below.trusted and not above.trusted:
        values = {key: _lesser(key, getattr(below, key), value) for key, value in values.items()}
        values = {key: value for key, value in values.items() if value != getattr(below, key)}
        sources = {**below.sources, **dict.fromkeys(values, above.path)}
        return below._replace(**values, **both, sources=sources)
    kept = {key: value for key, value in below.settings().items() if key not in values}
    sources = {key: below.sources.get(key, below.path) for key in kept}
    description = above.description or below.description
    return above._replace(**kept, **both, description=description, sources=sources)


def _lesser(key: str, ours: Any, theirs: Any) -> Any:
    if key in _LISTS:
        return common(ours, theirs)
    if key in _LIMITS:
        return least(ours, theirs)
    # Setting a mode where there was none could widen a run's.
    if key == "mode" and (ours or theirs == "read-only"):
        return strictest(ours or theirs, theirs)
    return ours


def settings_in(fields: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A role's settings from their text."""
    if unknown := fields.keys() - {*SETTINGS}:
        hint = suggestion(min(unknown), SETTINGS)
        raise UsageError(f"{source}: there is no setting {min(unknown)}", hint)
    scalars = {key: fields[key] for key in _SCALARS if fields.get(key)}
    values: dict[str, Any] = dict(checked(scalars, opt.Options, source))
    if values.get("timeout") is not None:
        values["timeout"] = opt.seconds_in(values["timeout"], f"{source}: timeout: ")
    values |= {key: _names(key, fields[key], source) for key in _LISTS if key in fields}
    return values | ({"prompt": fields["prompt"]} if "prompt" in fields else {})


def role_named(roles: Discovered[Role], name: str) -> Role:
    if role := roles.items.get(name.strip().casefold()):
        return role
    hint = suggestion(name, roles.items) if roles.items else "Roles are .treadle/agents/NAME.md."
    raise UsageError(f"there is no role named {name!r}", "\n  ".join([hint, *roles.problems]))


def with_role(settings: RunSettings, role: Role, *, may_widen: bool = False) -> RunSettings:
    """Applies a role.

    The grant only narrows, unless the role is trusted and `may_widen` is set. An untrusted role's
    model counts only if its provider is the one already in use.
    """
    grant = settings.grant
    own: Any = {key: value for key, value in role.settings().items() if key in _LIMITS}
    if may_widen and role.trusted:
        tools = grant.tools if role.tools is None else None
        limits = opt.limits_from(own, grant.limits)
        grant = replace(grant, mode=role.mode or grant.mode, tools=tools, limits=limits)
    limits = opt.limits_from(own, Limits(NO_STEP_LIMIT))
    ceiling = Ceiling(
        role.mode or "full",
        role.tools,
        limits,
        role_limits=limits if own and settings.delegated else None,
        skills=role.skills,
        mcp_servers=role.mcp,
    )
    model = role.model or settings.model
    if role.trusted or opt.provider_of(model) == opt.provider_of(settings.model):
        settings = opt.with_model(settings, model)
    settings = replace(settings, think=role.think or settings.think, grant=grant.narrow(ceiling))
    settings = settings.narrow(role.ceiling)
    return opt.ROLE_PROMPT.set(opt.ROLE.set(settings, role.name), role.prompt)


def _read(path: Path, trusted: bool) -> Role:
    from treadle.settings.role_fields import translate

    document = read_document(path)
    fields, ceiling, ignored = translate(document, (*_SCALARS, *_LISTS), str(path))
    name, prompt = document.line("name") or path.stem, document.body or document.line("prompt")
    description = _EXAMPLES.sub("", document.description).replace("\\n", " ").strip()
    return Role(
        name,
        description or document.description,
        path,
        prompt,
        trusted,
        **settings_in(fields, str(path)),
        ceiling=ceiling,
        isolated=document.line("isolation").lower() == "worktree",
        ignored={path: ignored},
    )


def _names(key: str, listed: Any, source: str) -> Names:
    if listed in ("", "*", ["*"]):
        return None
    items = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{source}: `{key}` is not a list of names", f"Write `{key}: one, two`.")
    if key == "tools":
        from treadle.settings.role_fields import whole_tools

        return whole_tools(items, source)
    words = (word.strip().casefold() for word in ",".join(items).split(","))
    return tuple(word for word in words if word not in ("", "none"))
