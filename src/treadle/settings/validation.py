"""Turns what a person wrote into checked values, with errors that say where to look."""

import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from treadle.core.errors import UsageError

T = TypeVar("T")
MAX_FILE_BYTES = 1_000_000
# The time that tomllib takes grows with the square of the parts of a key.
MAX_KEY_PARTS = 500
_LONG_KEY = rf"""(?m)(?:^|[{{,])[\w"' \t\[-]++(?:\.[\w"' \t-]++){{{MAX_KEY_PARTS}}}"""


def read_text(path: Path) -> str:
    """The text of a small file of the user's, with plain line endings."""
    try:
        # Opening a pipe or a terminal can wait for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is not a regular file")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.")
    if len(text) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES:,} characters")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    if text.count(".") >= MAX_KEY_PARTS and re.search(_LONG_KEY, text):
        raise UsageError(f"{path} has a key of over {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def checked(data: Any, kind: type[T], source: str) -> T:
    """Converts `data` to a `kind`. Keys and choices are in any case, and must be known."""
    try:
        return msgspec.convert(respelt(data, kind, source), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {str(error).replace('`$.', '`')}") from None


def respelt(data: Any, kind: Any, source: str) -> Any:
    """Returns `data` with its keys and choices spelt as `kind` spells them."""
    return _respell(data, _describe(kind), source, "")


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = sorted(known)
    if near := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from {', '.join(names)}."


def folded_key(key: object) -> str:
    """Returns the form in which keys are compared: in any letter case, and with - for _."""
    return str(key).strip().casefold().replace("-", "_")


_describe = cache(inspect.type_info)


def _respell(data: Any, kind: inspect.Type, source: str, prefix: str) -> Any:
    match kind, data:
        case inspect.Metadata(type=inner), _:
            return _respell(data, inner, source, prefix)
        case inspect.UnionType(types=kinds), _:
            # Beside a choice of words, msgspec would no longer read "2" as a number.
            if isinstance(data, str) and _is_number_or_word(kinds):
                with suppress(ValueError):
                    return float(data)
            for each in kinds:
                data = _respell(data, each, source, prefix)
            return data
        case ((inspect.StructType(fields=fields) | inspect.TypedDictType(fields=fields)), dict()):
            return _respell_table(data, fields, source, prefix)
        case inspect.DictType(value_type=inner), dict():
            return {
                key: _respell(value, inner, source, f"{prefix}{key}.")
                for key, value in data.items()
            }
        case inspect.CollectionType(item_type=inner), list():
            return [_respell(item, inner, source, prefix) for item in data]
        case inspect.LiteralType(values=values), str():
            choices = [*map(str, values)]
            return _spelling(data, choices, f"{source}: {prefix[:-1]} cannot be {data!r}")
    return data


def _is_number_or_word(kinds: Iterable[inspect.Type]) -> bool:
    return {inspect.FloatType, inspect.LiteralType} <= set(map(type, kinds))


def _respell_table(
    data: dict[str, Any], fields: Iterable[inspect.Field], source: str, prefix: str
) -> dict[str, Any]:
    kinds = {field.encode_name: field.type for field in fields}
    table = {}
    for key, value in data.items():
        name = _spelling(key, kinds, f"{source}: there is no setting {prefix}{key}")
        if name in table:
            raise UsageError(f"{source}: {prefix}{name} is set twice", "Keep one of the two.")
        table[name] = _respell(value, kinds[name], source, f"{prefix}{name}.")
    return table


def _spelling(word: object, known: Collection[str], complaint: str) -> str:
    if isinstance(word, str) and word in known:
        return word
    names = {folded_key(name): name for name in known}
    if folded_key(word) not in names:
        raise UsageError(complaint, suggestion(str(word), names.values()))
    return names[folded_key(word)]
