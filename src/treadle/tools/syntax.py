"""Whether a change has left a syntax error in Python, JSON, TOML or YAML. No I/O.

A false alarm would have the model "mend" a good file. So wherever a file may be a template, a
dialect or newer than our parsers, nothing is said.
"""

import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

from treadle.core.regex import lazy_compile
from treadle.core.text import one_line

# Python's parser cannot be interrupted, and holds every other thread up, so its input is bounded.
from treadle.settings.validation import MAX_KEY_PARTS
from treadle.workspace import text

MAX_FILE_BYTES = 500_000
MAX_SECONDS = 1.0
MAX_LINE_CHARS = 1000
MAX_JOINED_LINES = 10
MAX_MESSAGE_CHARS = 120

# Jinja, Go's templates and ERB. `${{`, as in a workflow, is plain YAML.
TEMPLATE = r"(?<!\$)\{\{[-~]? ?[\w.$(/]|\{%[-+ ]|<%[-= ]"
TEMPLATE_LINE = lazy_compile(rf"""^[^"'#\n]*(?:{TEMPLATE})""", re.MULTILINE)
# What envsubst or Maven fills in, outside any string.
PLACEHOLDER = lazy_compile(r"""(?:[^"']|"[^"]*")*(?:\$\{\w|@[\w.-]+@)""")

# By the version that brought it: what a line looks like that an older parser stops at.
NEWER_PYTHON = {
    (3, 12): r"^\s*(type \w+\s*[\[=]|(async def|def|class) \w+\s*\[)",
    (3, 13): r"^\s*(type|async def|def|class) \w+\s*\[[^(]*=",
    (3, 14): r"""(?<![\w"'])(?i:t|rt|tr)["']|^\s*except\*? [\w.]+(, *[\w.]+)+ *:""",
    (3, 15): r"^\s*lazy (import|from) |[\[({]\s*\*.+ for ",
}
F_STRING = lazy_compile(r"""(?<!\w)(?i:f|rf|fr)["'].*\{""")

# These take comments and trailing commas.
LENIENT_JSON = lazy_compile(
    r"\.jsonc$|/\.(vscode|devcontainer|zed)/|/(tsconfig|jsconfig|appsettings)[^/]*$"
    r"|/\.?(devcontainer|eslintrc|babelrc|deno|turbo|tslint|typedoc|rush|api-extractor)\.json$"
)
STRICT_JSON = ("package.json", "composer.json")
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
COMMENT = lazy_compile(rf"{_STRING}|//.*|(?s:/\*.*?(?:\*/|\Z))")
TRAILING_COMMA = lazy_compile(rf"{_STRING}|,(?=\s*+[\]}}])")


class SyntaxFault(NamedTuple):
    message: str
    line: int


class Edited(NamedTuple):
    # As the model gave it, and resolved.
    name: str
    path: str
    before: bytes | None
    after: bytes | None


def errors_left(files: Iterable[Edited]) -> list[str]:
    """A sentence for each file that has a syntax error which it did not have before."""
    deadline, said = time.monotonic() + MAX_SECONDS, []
    for file in files:
        if time.monotonic() < deadline and (fault := _new_fault(file)):
            message = one_line(fault.message, MAX_MESSAGE_CHARS).rstrip(".")
            said.append(
                f"The change was made, but {file.name} now has a syntax error at line "
                f"{fault.line}: {message}."
            )
    return said


def _new_fault(file: Edited) -> SyntaxFault | None:
    check = CHECKS.get(os.path.splitext(file.path)[1].lower())
    sizes = (len(data or b"") for data in (file.before, file.after))
    if not check or not file.after or max(sizes) > MAX_FILE_BYTES or text.is_binary(file.after):
        return None
    old, new = text.shown(file.before or b""), text.shown(file.after)
    try:
        if not (fault := check(new, file.path, old)):
            return None
        earlier = check(old, file.path, old) if old else None
    except (RecursionError, MemoryError, ValueError):
        return None
    line = _line(new, fault.line)
    if earlier and _gist(earlier, old) == _gist(fault, new):
        return None
    if check is _python:
        return None if re.search(r"\{%[-+ ]|\{\{ ?cookiecutter\.", line) else fault
    is_template = TEMPLATE_LINE.search(new) or re.search(TEMPLATE, line) or PLACEHOLDER.match(line)
    return None if is_template else fault


def _line(source: str, number: int) -> str:
    return "".join(source.split("\n")[number - 1 : number])[:MAX_LINE_CHARS]


def _gist(fault: SyntaxFault, source: str) -> tuple[str, str]:
    """What stays the same of a fault when lines are added above it."""
    return re.sub(r"\d+", "", fault.message), _line(source, fault.line).strip()


def _python(source: str, path: str, old: str) -> SyntaxFault | None:
    import ast

    # Bytes that are not UTF-8 may be letters in the file's own encoding.
    source = source.replace(text.UNDECODED, "x")
    # `catch_warnings` would act on every thread.
    warnings.filterwarnings("ignore", module="<edited>")
    try:
        # Parsing alone would pass a `return` outside a function. Nothing is run.
        compile(source, "<edited>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        if error.lineno and not _may_be_newer(error.msg, source, error.lineno):
            return SyntaxFault(error.msg, error.lineno)
    return None


def _may_be_newer(message: str, source: str, number: int) -> bool:
    line = _line(source, number)
    if any(sys.version_info < at and re.search(it, line) for at, it in NEWER_PYTHON.items()):
        return True
    if sys.version_info >= (3, 12):
        return False
    # Since 3.12, an f-string's braces may hold its own quotes, backslashes and line breaks.
    if message.startswith("f-string expression part cannot include"):
        return True
    # Of several strings that are joined, the error names the last.
    first = max(0, number - MAX_JOINED_LINES) if message.startswith("f-string") else number - 1
    lines = source.split("\n")[first:number]
    return any(_has_newer_f_string(each[:MAX_LINE_CHARS]) for each in lines)


def _has_newer_f_string(line: str) -> bool:
    closed = line.count("{") <= line.count("}")
    goes_on = line.rstrip().endswith(("{", "(", "[", ","))
    requoted = re.search(r"""(?i:f|fr)(["'])(?:(?!\1).)*\{[^}]*\1""", line)
    return bool(F_STRING.search(line) and (goes_on if not closed else requoted))


def _json(source: str, path: str, old: str) -> SyntaxFault | None:
    if not (fault := _strict_json(source)):
        return None
    bare = _blanked(COMMENT, source)
    if fault.message == "Extra data" and not any(map(_strict_json, source.split("\n"))):
        # One value on each line.
        return None
    if not LENIENT_JSON.search(path):
        # A file shows by what it held, or a new one by its comments, that its reader takes them.
        shows_it = bool(_strict_json(old)) if old.strip() else bare != source
        if not shows_it or os.path.basename(path) in STRICT_JSON:
            return fault
    return _strict_json(_blanked(TRAILING_COMMA, bare))


def _strict_json(source: str) -> SyntaxFault | None:
    try:
        json.loads(source if source.strip() else "0", parse_int=str)
    except json.JSONDecodeError as error:
        return SyntaxFault(error.msg.removesuffix(" at"), error.lineno)
    return None


def _blanked(pattern: re.Pattern[str], source: str) -> str:
    """Removes what the pattern finds outside strings, and leaves every line where it was."""
    return pattern.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), source)


def _toml(source: str, path: str, old: str) -> SyntaxFault | None:
    import tomllib

    if any(line.count(".") > MAX_KEY_PARTS for line in source.split("\n")):
        return None
    try:
        tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        message, _, position = str(error).rpartition(" (at ")
        numbered = re.match(r"line (\d+)", position)
        number = int(numbered[1]) if numbered else source.rstrip("\n").count("\n") + 1
        # TOML 1.1 has inline tables over several lines, more escapes, and times without seconds.
        newer = r"=\s*\{[^}]*$|,\s*\}|\\[ex]|\d\d:\d\d"
        suspected = not path.endswith("/pyproject.toml") and re.search(newer, _line(source, number))
        return None if suspected and _is_newer_toml(source) else SyntaxFault(message, number)
    return None


def _is_newer_toml(source: str) -> bool:
    import tomlkit

    # It is twenty times slower than tomllib.
    if len(source) > MAX_FILE_BYTES // 20:
        return True
    try:
        tomlkit.parse(source)
    except tomlkit.exceptions.TOMLKitError:
        return False
    return True


def _yaml(source: str, path: str, old: str) -> SyntaxFault | None:
    import yaml

    deadline = time.monotonic() + MAX_SECONDS
    try:
        # Events alone: no tag is looked up, and no alias is expanded.
        for _ in yaml.parse(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if time.monotonic() > deadline:
                break
    except yaml.MarkedYAMLError as error:
        message = " ".join(filter(None, (error.problem, error.context)))
        # Where a string or a key began says more than where the parser gave up.
        began = isinstance(error, yaml.scanner.ScannerError) and error.context_mark
        if not (mark := began or error.problem_mark):
            return None
        number = min(mark.line + 1, source.rstrip("\n").count("\n") + 1)
        # YAML 1.2 allows more in an anchor's name, and JSON's escapes.
        in_name = re.search("an (anchor|alias)", message)
        newer = in_name and re.match(r"[&*]\w", _line(source, number)[mark.column :])
        if not (newer or "Unicode character escape" in message):
            return SyntaxFault(message, number)
    except yaml.YAMLError:
        pass
    return None


# Each takes the source, its path and what the file held before.
CHECKS: dict[str, Callable[[str, str, str], SyntaxFault | None]] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".jsonc": _json,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
}
