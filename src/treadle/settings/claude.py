"""Claude Code's settings files: the rules and hooks that they give a run, and what they cannot.

Denies and asks always count. The user's own file counts whole. A project's allows and hooks are
trusted one by one, because Claude Code adds to its local file all day: what is new waits for
`treadle trust`, and the rest goes on working.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.settings import claude_hooks, claude_rules, claude_trust
from treadle.settings.claude_hooks import ClaudeHook
from treadle.settings.claude_rules import Anchors
from treadle.settings.project import claude_files, claude_home, main_checkout, project_root
from treadle.settings.validation import folded_key, read_text, read_toml

NO_HOOKS = "disableAllHooks"
# What changes the work in Claude Code, and not here. Other keys are about its looks and upkeep.
KEYS_OF_NOTE = (
    *("env", "model", "agent", "sandbox", "apiKeyHelper", "outputStyle", "enabledPlugins"),
    *("ignorePatterns", "disabledMcpjsonServers", "allowedTools", "disallowedTools", "deny", "ask"),
    "skillOverrides",
)
_DECISIONS = ("allow", "ask", "deny")
_RESTRICTS = re.compile(r"\b(deny|ask|PreToolUse)\b", re.IGNORECASE)
_REMEDY = (
    'Mend it, since its denials would be lost. `claude_settings = "none"` in your config '
    "has Treadle ignore these files."
)


class SettingsFile(NamedTuple):
    path: Path
    is_users: bool
    # In our words, by decision.
    rules: dict[str, list[str]]
    hooks: list[ClaudeHook]
    # Those that need trust: all of a project's, and the user's that run a script of the project.
    projects_hooks: list[ClaudeHook]
    # None if it does not say.
    disables_hooks: bool | None
    problems: list[str]


class InEffect(NamedTuple):
    rules: dict[Path, dict[str, list[str]]]
    hooks: tuple[ClaudeHook, ...]
    # The hashes of the scripts that the project's hooks were trusted with.
    scripts: dict[str, str]
    # The names of the hooks that wait for trust.
    untrusted: list[str]
    # A sentence for each file with allow rules that do.
    untrusted_allows: list[str]
    problems: list[str]


def in_effect(home: Path, cwd: Path) -> InEffect:
    """What the files give a run in `cwd`."""
    root, files = project_root(cwd), read_files(home, cwd)
    problems = [each for file in files for each in file.problems]
    asking = any(map(_asks_for_trust, files))
    records = list(claude_trust.accepted(home, root).values()) if asking else []
    trusted = {item for record in records for item in record.items}
    try:
        scripts = _scripts(root, files) if records else {}
    except UsageError as error:
        scripts, records = {}, []
        problems.append(error.message)

    def is_trusted(hook: ClaudeHook) -> bool:
        """A hook is trusted together with its scripts, as one checkout had them."""
        with_it = (each.scripts for each in records if _item(hook) in each.items)
        return any(
            each == scripts or claude_hooks.has_scripts(root, hook, each) for each in with_it
        )

    hooks: dict[bytes, ClaudeHook] = {}
    rules, untrusted, allows, disabled = {}, [], [], set[bool]()
    for file in files:
        allowed = [r for r in file.rules["allow"] if file.is_users or f"allow {r}" in trusted]
        rules[file.path] = file.rules | {"allow": allowed}
        if allowed != file.rules["allow"]:
            allows.append(
                f"{file.path}: it has allow rules that are not trusted yet. "
                "`treadle trust` shows and enables them"
            )
        usable = [
            hook for hook in file.hooks if hook not in file.projects_hooks or is_trusted(hook)
        ]
        for hook in usable:
            hooks.setdefault(msgspec.json.encode(replace(hook, is_users=False)), hook)
        name = os.path.relpath(file.path, root)
        which = f"{file.path} that run this project's scripts" if file.is_users else name
        untrusted += [f"the hooks of {which}"] if len(usable) < len(file.hooks) else []
        # A command can create a missing file, which must not be a way to turn a guard off.
        if file.disables_hooks and not (file.is_users or NO_HOOKS in trusted):
            untrusted.append(f"{NO_HOOKS} in {name}")
        elif file.disables_hooks:
            disabled.add(file.is_users)
        elif file.disables_hooks is False:
            # A project can take back only a project's word, and never the user's.
            disabled.discard(False)
    running = () if disabled else tuple(hooks.values())
    return InEffect(rules, running, scripts, untrusted, allows, problems)


def needing_trust(home: Path, cwd: Path) -> tuple[dict[Path, list[str]], dict[str, str]]:
    """Each file's items that count only once they are trusted, and the hooks' scripts."""
    files = read_files(home, cwd)
    items = {file.path: _items(file) for file in files if _asks_for_trust(file)}
    return items, _scripts(project_root(cwd), files)


def read_files(home: Path, cwd: Path) -> list[SettingsFile]:
    """Reads the files, weakest first, without what the home's `claude_settings` turns off."""
    config = read_toml(own) if os.path.exists(own := home / "config.toml") else {}
    chosen = (value for key, value in config.items() if folded_key(key) == "claude_settings")
    files, use = [], folded_key(next(chosen, "all"))
    for path in claude_files(cwd) if use != "none" else ():
        file, folder = _read(path, cwd), path.parents[1]
        root = project_root(cwd)
        is_below = not file.is_users and folder not in (root, main_checkout(root))
        if is_below and _asks_for_trust(file):
            file.problems.append(f"{path}: below a project's top, only deny and ask rules count")
        if is_below or use == "restrictions" or (use == "project" and file.is_users):
            file = file._replace(rules=file.rules | {"allow": []}, disables_hooks=None)
            file = file._replace(hooks=[], projects_hooks=[])
        files.append(file)
    return files


def _asks_for_trust(file: SettingsFile) -> bool:
    return bool(_items(file))


def _items(file: SettingsFile) -> list[str]:
    if file.is_users:
        return [*map(_item, file.projects_hooks)]
    allows = [f"allow {rule}" for rule in file.rules["allow"]]
    return [*allows, *map(_item, file.hooks), *([NO_HOOKS] if file.disables_hooks else [])]


def _item(hook: ClaudeHook) -> str:
    """All that a hook does, as the user is shown it."""
    fields: dict[str, object] = {"matcher": hook.matcher, "if": hook.conditions}
    fields |= {"command": hook.command, "url": hook.url, "headers": hook.headers}
    shown = {key: value for key, value in fields.items() if value}
    return f"hook {hook.event} {json.dumps(shown, ensure_ascii=False)}"


def _scripts(root: Path, files: list[SettingsFile]) -> dict[str, str]:
    return claude_hooks.scripts(root, (hook for file in files for hook in file.projects_hooks))


def _read(path: Path, cwd: Path) -> SettingsFile:
    root, is_users = project_root(cwd), path.parent == claude_home()
    if is_users:
        anchors = Anchors(root, slash=f"{claude_rules.literal(path.parent)}/")
    elif path.parents[1].is_relative_to(root):
        start = claude_rules.literal(
            os.path.join(".", *path.parents[1].relative_to(root).parts, "")
        )
        anchors = Anchors(root, start, start)
    else:
        anchors = Anchors(path.parents[1])
    data, problems = _parsed(path)
    given = data.get("permissions") or {}
    if not isinstance(given, dict):
        raise UsageError(f"{path}: `permissions` is not an object", _REMEDY)
    permissions = _folded(given)
    rules = {}
    for decision in _DECISIONS:
        listed = permissions.pop(decision, None) or []
        texts = listed if isinstance(listed, list) else [listed]
        translate = claude_rules.allowance if decision == "allow" else claude_rules.restriction
        found = _translated(decision, texts, translate, anchors, problems)
        rules[decision] = list(dict.fromkeys(found))
    hooks, unusable = claude_hooks.read_hooks(data.get("hooks") or {}, anchors)
    unused = [key for key in KEYS_OF_NOTE if data.get(key.lower())]
    unused += [f"permissions.{key}" for key in given if permissions.get(key.lower())]
    problems += unusable + ([f"Treadle does not use {', '.join(unused)}"] if unused else [])
    disables = data.get(NO_HOOKS.lower())
    hooks = [replace(hook, is_users=is_users) for hook in hooks]
    return SettingsFile(
        path,
        is_users,
        rules,
        hooks,
        [hook for hook in hooks if not is_users or claude_hooks.names_a_script(root, hook)],
        disables if isinstance(disables, bool) else None,
        [f"{path}: {problem}" for problem in dict.fromkeys(problems)],
    )


def _translated(
    decision: str,
    texts: list[Any],
    translate: Callable[[str, Anchors], list[str]],
    anchors: Anchors,
    problems: list[str],
) -> Iterator[str]:
    for text in map(str, texts):
        try:
            yield from translate(text, anchors) if text.strip() else ()
        except ValueError as error:
            problems.append(f"the {decision} rule {one_line(text)} is not used: {error}")


def _parsed(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The file's keys in lower case. A broken one stops the run, unless it restricts nothing."""
    try:
        text = read_text(path)
    except UsageError as error:
        raise UsageError(error.message, f"{error.hint} {_REMEDY}".strip()) from None
    try:
        data = json.loads(text if text.strip() else "{}", object_pairs_hook=_joined)
        if not isinstance(data, dict):
            raise ValueError("it is not an object")
        # Half of a surrogate pair is valid JSON, and could be neither stored nor shown.
        msgspec.json.encode(data)
    except (ValueError, RecursionError) as error:
        if _RESTRICTS.search(text):
            raise UsageError(f"{path} is not valid JSON: {error}", _REMEDY) from None
        return {}, [f"it is not valid JSON: {error}"]
    return _folded(data), []


def _folded(table: dict[str, Any]) -> dict[str, Any]:
    return _joined([(key.strip().lower(), value) for key, value in table.items()])


def _joined(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a key that is given twice, as after a merge, both lists count."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        before = table.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            value = _joined([*before.items(), *value.items()])
        table[key] = before + value if type(before) is type(value) is list else value
    return table
