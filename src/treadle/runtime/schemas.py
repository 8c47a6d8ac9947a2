"""JSON Schemas: whether one can be used, and how an answer falls short of one."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from treadle.core.errors import UsageError
from treadle.core.text import one_line

# Every request carries the schema.
MAX_SCHEMA_BYTES = 200_000
MAX_FAULTS = 10

Schema = dict[str, Any]


def check_schema(schema: Schema) -> None:
    try:
        _check(schema)
    except SchemaError as error:
        closest = next(iter(error.context), error)
        fault = f"at {closest.json_path}, {one_line(closest.message, 300)}"
        raise UsageError(f"the schema is not valid JSON Schema: {fault}") from None
    except Unresolvable as error:
        raise UsageError(
            f"the schema refers to {one_line(error.ref)}, which is not in it",
            "Nothing is fetched: put the definition under $defs.",
        ) from None
    except RecursionError:
        raise UsageError("the schema is nested too deeply, or is defined by itself") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"the schema is not valid JSON Schema: {error}") from None


def faults(schema: Schema, value: Any) -> list[str]:
    usual = validator_for(schema, Draft202012Validator)
    kind = extend(usual, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    # With a registry of its own, the validator fetches no reference.
    validator = kind(schema, registry=Registry())
    errors = (best_match([each]) for each in validator.iter_errors(value))
    return [
        f"at {error.json_path}: {_both_ends(error.message)}"
        for error in itertools.islice(filter(None, errors), MAX_FAULTS)
    ]


def _unique_items(_: Any, wanted: bool, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """The library's own compares each object with every other."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """Is equal where JSON Schema says that two values are: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value


def _both_ends(message: str) -> str:
    """Keeps both ends of a message, which quotes the whole value and then says what is wrong."""
    return message if len(message) <= 400 else f"{message[:100]} … {message[-300:]}"


def _check(schema: Schema) -> None:
    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise UsageError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    kind = validator_for(schema, Draft202012Validator)
    kind.check_schema(schema)
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        raise UsageError(
            "the schema has no keyword that restricts anything, so every answer would pass",
            'Write a JSON Schema, as in {"type": "object", "properties": {…}}, in lower case.',
        )
    resource = Resource.from_contents(schema, DRAFT202012)
    keywords = {keyword.lower(): keyword for keyword in kind.VALIDATORS}
    for part, resolver in _parts(resource, Registry().resolver_with_root(resource)):
        if "$ref" in part:
            resolver.lookup(part["$ref"])
        # A validator passes over a keyword that it does not know.
        for key in part:
            if (spelt := keywords.get(key.strip().lower(), key)) != key:
                raise UsageError(f"the schema's {key!r} would have no effect", f"Write {spelt}.")
    faults(schema, None)


def _parts(resource: Resource[Any], resolver: Any) -> Iterator[tuple[Schema, Any]]:
    if isinstance(resource.contents, dict):
        yield resource.contents, resolver
    for inner in resource.subresources():
        yield from _parts(inner, resolver.in_subresource(inner))
