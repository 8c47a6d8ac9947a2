"""The names that models learned on other agents, and what each means here.

They are those of Claude Code, Codex, Gemini CLI, pi, opencode, Cline, Cursor and Anthropic's text
editor tool. A spelling is here only if we can do what it asks, or if it asks for nothing. Any other
is left as it is, so that the call is refused with the right names. `canonical.py` applies these.
"""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

Fields = dict[str, Any]
# From a value and the call's other arguments to those that change. It raises if it cannot say.
Conversion = Callable[[Any, Fields], Fields]
# Our name for the argument; or the arguments that each of its values stands for; or a conversion.
Meaning = str | Mapping[Any, Fields] | Conversion


def _ignored(value: Any, others: Fields) -> Fields:
    return {}


def _last_line(line: Any, others: Fields) -> Fields:
    return {} if int(line) == -1 else {"limit": int(line) - int(others.get("offset") or 1) + 1}


def _line_range(lines: Any, others: Fields) -> Fields:
    first, last = lines
    return {"offset": first} | _last_line(last, {"offset": first})


def _whole_file(whole: Any, others: Fields) -> Fields:
    return {"offset": None, "limit": None} if {True: True, False: False}[whole] else {}


def _milliseconds(time: Any, others: Fields) -> Fields:
    return {"timeout": float(time) / 1000}


def _folder(folder: Any, others: Fields) -> Fields:
    """As a `cd`, which the rules and whoever approves the command can see."""
    command = others["command"]
    if folder in ("", ".", "./"):
        return {}
    start, rest = re.findall(r"^((?:~|\$TMPDIR)(?:/|$))?(.*)", folder, re.DOTALL)[0]
    place = (start or "./" * rest.startswith("-")) + (rest and shlex.quote(rest))
    # After a `cd` that fails, `&&` holds back only the first of several commands.
    several = re.search(r"[;\n#]|\|\||(?<![&>])&(?!&)", command)
    return {"command": f"cd {place} {'|| exit;' if several else '&&'} {command}"}


def _any_case(wanted: Any, others: Fields) -> Fields:
    return {True: {"pattern": "(?i)" + others["pattern"]}, False: {}}[wanted]


def _exact_case(wanted: Any, others: Fields) -> Fields:
    return _any_case({True: False, False: True}[wanted], others)


def _literal(wanted: Any, others: Fields) -> Fields:
    escaped = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", others["pattern"])
    return {True: {"pattern": escaped}, False: {}}[wanted]


def _context(lines: Any, others: Fields) -> Fields:
    return {"context": max(int(lines), int(others.get("context") or 0))}


def _excluded(glob: Any, others: Fields) -> Fields:
    if others.get("glob"):
        raise ValueError("a search has one glob")
    return {"glob": "!" + glob}


def _each(names: str, meaning: Meaning) -> dict[str, Meaning]:
    return dict.fromkeys(names.split(), meaning)


# Other names for each tool. Letter case and underscores do not count.
TOOLS = {
    "read": "read_file view_image",
    "write": "write_file write_to_file",
    "edit": "multi_edit edit_file replace search_replace str_replace replace_in_file",
    "apply_patch": "patch",
    "bash": "shell shell_command exec_command run_shell_command execute_command run_terminal_cmd",
    "grep": "grep_search grep_files search_files search_file_content",
    "find": "glob glob_file_search",
    "ls": "list list_dir list_directory list_files",
    "todo": "todo_write write_todos update_plan",
    "agent": "task",
    "fetch": "web_fetch",
    "search": "web_search google_web_search",
    "ask": "ask_followup_question",
    "submit_plan": "exit_plan_mode",
}
# The text editor is one tool, whose `command` says which of ours is meant.
EDITORS = "str_replace_editor str_replace_based_edit_tool"
EDITOR_COMMANDS = {"view": "read", "create": "write"}

_FILE = _each("file_path absolute_path target_file", "path")
_FOLDER = _each("dir_path directory target_directory relative_workspace_path", "path")
_BACKGROUND = _each("run_in_background is_background", "background")
_REMARKS = _each("description explanation task_progress", _ignored)
_OFF: Meaning = {False: {}}
_ON: Meaning = {True: {}}
_FILE_TYPES = {
    "py": "py,pyi",
    "python": "py,pyi",
    **dict.fromkeys(("md", "markdown"), "md,markdown"),
    **{name: name for name in ("css", "html", "php", "sh", "sql", "swift", "toml", "xml")},
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,h",
    "ruby": "rb",
    "js": "js,jsx,cjs,mjs,vue",
    "ts": "ts,tsx,cts,mts",
    "rust": "rs",
    "go": "go",
    "java": "java",
    "json": "json",
    "yaml": "yaml,yml",
}

# By tool, or by tool and list for a list's items. camelCase counts as snake_case. Conversions are
# made last, in this order. An argument that the tool itself has is never looked up here.
ARGUMENTS: dict[str, dict[str, Meaning]] = {
    "read": {
        **_FILE,
        **_REMARKS,
        **_each("start_line start_line_one_indexed", "offset"),
        **_each("end_line end_line_one_indexed_inclusive", _last_line),
        "view_range": _line_range,
        "should_read_entire_file": _whole_file,
        "command": {"view": {}},
    },
    "write": {
        **_FILE,
        **_REMARKS,
        **_each("contents file_text", "content"),
        "command": {"create": {}},
    },
    "edit": {**_FILE, **_REMARKS, "instruction": _ignored, "command": {"str_replace": {}}},
    "edit.edits": {
        **_each("old_string old_str", "old_text"),
        **_each("new_string new_str", "new_text"),
        "allow_multiple": "replace_all",
        "expected_replacements": {1: {}},
    },
    "apply_patch": {**_REMARKS, **_each("patch patch_text", "input")},
    "bash": {
        **_BACKGROUND,
        **_REMARKS,
        **_each("justification login max_output_tokens yield_time_ms", _ignored),
        "cmd": "command",
        "timeout_ms": _milliseconds,
        **_each("workdir cwd dir_path directory working_directory", _folder),
        "dangerously_disable_sandbox": "unsandboxed",
        "sandbox_permissions": {"use_default": {}, "require_escalated": {"unsandboxed": True}},
        # Where the tool lacks it, there is no sandbox to leave.
        "unsandboxed": _ignored,
        "requires_approval": _OFF,
        "shell": {"bash": {}, "/bin/bash": {}},
    },
    "grep": {
        **_FOLDER,
        **_REMARKS,
        **_each("regex query", "pattern"),
        **_each("include include_pattern file_pattern", "glob"),
        **_each("head_limit total_max_matches", "limit"),
        "exclude_pattern": _excluded,
        "type": {name: {"glob": f"*.{{{endings}}}"} for name, endings in _FILE_TYPES.items()},
        **_each("literal fixed_strings", _literal),
        **_each("-i ignore_case", _any_case),
        "case_sensitive": _exact_case,
        **_each("-A -B -C after before", _context),
        "output_mode": {
            "content": {},
            "files_with_matches": {"output": "files"},
            "count": {"output": "counts"},
        },
        "names_only": {True: {"output": "files"}, False: {}},
        "-n": _ignored,
        **_each("multiline no_ignore -o", _OFF),
    },
    "find": {
        **_FOLDER,
        **_REMARKS,
        "glob_pattern": "pattern",
        **_each("case_sensitive respect_git_ignore", _ON),
    },
    "ls": {**_FOLDER, **_REMARKS, "recursive": _OFF},
    "todo": {**_REMARKS, **_each("todos plan", "items"), "merge": _OFF},
    "todo.items": {
        **_each("content step description", "text"),
        **_each("id priority active_form", _ignored),
    },
    "agent": {
        **_BACKGROUND,
        **_REMARKS,
        "prompt": "task",
        "subagent_type": {"general-purpose": {}, "Explore": {"read_only": True}},
        "isolation": {"worktree": {"worktree": True}},
    },
    # The model gets the whole page, and so needs no second one to read it with a prompt.
    "fetch": {**_REMARKS, "prompt": _ignored, "format": {"markdown": {}}},
    "search": {**_REMARKS, "search_term": "query"},
    "ask": _REMARKS,
}
# Other names for the values of our own arguments.
VALUES = {("todo.items", "status", "completed"): "done"}
