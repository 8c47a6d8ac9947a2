"""Roles: Markdown files that give an agent a prompt, and perhaps a model, tools and a mode."""

import re
from pathlib import Path
from typing import NamedTuple, get_args

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import Mode, RunSettings, Think
from treadle.settings import options as opt
from treadle.settings import trust
from treadle.settings.documents import Document, Found, collect, folders, markdown_in, read_document
from treadle.settings.project import project_root
from treadle.settings.reading import suggestion

# Claude Code's names for tools, where they are not ours in another letter case.
TOOL_ALIASES = {
    "glob": "find",
    "multiedit": "edit",
    "webfetch": "fetch",
    "websearch": "search",
    "todowrite": "todo",
    "task": "agent",
}
# A name with a pattern, as in `Bash(git *)`, stays whole, and so grants no tool.
_TOOL = re.compile(r"[\w.*-]+(?:\([^)]*\))?")


class Role(NamedTuple):
    name: str
    description: str
    path: Path
    prompt: str
    # The user wrote it or has trusted it.
    trusted: bool
    model: str | None = None
    tools: tuple[str, ...] | None = None
    mode: Mode | None = None
    think: Think | None = None


def list_roles(home: Path, cwd: Path) -> Found[Role]:
    users, projects = folders(home, cwd, "agents", ".claude/agents")
    own, theirs = markdown_in(users), markdown_in(projects)
    root = project_root(cwd)
    vouched = [path for path in theirs if path.parents[2] == root]
    if vouched and trust.is_trusted(home, root):
        own += vouched
    # An untrusted role never takes the place of a trusted one, which may be stricter.
    paths = [path for path in theirs if path not in own] + own
    return collect(paths, lambda path: _read(path, path in own))


def role_named(roles: Found[Role], name: str) -> Role:
    if role := roles.items.get(name.strip().casefold()):
        return role
    hint = suggestion(name, roles.items) if roles.items else "Roles are .treadle/agents/NAME.md."
    raise UsageError(f"there is no role named {name!r}", "\n  ".join([hint, *roles.problems]))


def with_role(settings: RunSettings, role: Role, *, may_widen: bool = False) -> RunSettings:
    """The grant only narrows, unless the role is trusted and the caller lets it widen.

    An untrusted role's model counts only if its provider is the one already in use.
    """
    mode, tools = settings.grant.mode, settings.grant.tools
    if may_widen and role.trusted:
        mode, tools = role.mode or mode, None if role.tools is not None else tools
    mode = min(mode, role.mode or mode, key=get_args(Mode).index)
    if role.tools is not None:
        tools = tuple(name for name in role.tools if tools is None or name in tools)
    model = role.model or settings.model
    if not role.trusted and opt.provider_of(model) != opt.provider_of(settings.model):
        model = settings.model
    chosen = opt.merged(opt.carried_over(settings), opt.Options(model=model))
    return replace(
        settings,
        model=model,
        base_url=chosen.get("base_url"),
        context_window=chosen.get("context_window"),
        tier=chosen.get("tier"),
        think=role.think or settings.think,
        grant=replace(settings.grant, mode=mode, tools=tools),
        options=settings.options | {"role": role.name, opt.ROLE_PROMPT: role.prompt},
    )


def _read(path: Path, trusted: bool) -> Role:
    document = read_document(path)
    if "disallowedtools" in document.fields:
        raise UsageError(f"{path} has disallowedTools", "List what it may use under `tools`.")
    planning = document.line("permissionmode").lower() == "plan"
    values = {key: document.fields.get(key) or None for key in ("model", "mode", "think")}
    chosen = opt.given(values, str(path))
    model = chosen.get("model") or ""
    return Role(
        name=document.line("name") or path.stem,
        description=document.description,
        path=path,
        prompt=document.body or document.line("prompt"),
        trusted=trusted,
        # Other agents write `inherit` or `sonnet`, which name no provider.
        model=model if "/" in model else None,
        tools=_tools(document, path),
        mode=chosen.get("mode") or ("read-only" if planning else None),
        think=chosen.get("think"),
    )


def _tools(document: Document, path: Path) -> tuple[str, ...] | None:
    listed = document.fields.get("tools", "")
    if listed in ("", "*", ["*"]):
        return None
    items = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{path}: `tools` is not a list of names", "Write `tools: read, grep`.")
    names = (n if n.startswith("mcp__") else n.lower() for n in _TOOL.findall(",".join(items)))
    return tuple(dict.fromkeys(TOOL_ALIASES.get(name, name) for name in names))
