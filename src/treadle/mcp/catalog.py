"""What a server offers, and how a request to it can fail, in no type of the SDK's.

Its tools get names and schemas that every provider accepts.
"""

import re
from typing import Any

from treadle.core.content import Value
from treadle.core.errors import ToolError
from treadle.util.files import digest

Json = dict[str, Any]

# The lowest of the providers' limits.
MAX_NAME_CHARS = 64
MAX_SERVER_CHARS = 32
MAX_SCHEMA_DEPTH = 8

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
# No provider takes all of these at a schema's root.
_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_BRANCHES, "$ref", "$schema", "not", "enum", "const", "if", "then", "else")


class Hints(Value, frozen=True, rename="camel"):
    read_only_hint: bool = False
    idempotent_hint: bool = False
    destructive_hint: bool = False


class RemoteTool(Value, frozen=True, rename="camel"):
    name: str
    description: str = ""
    input_schema: Json = {}
    annotations: Hints = Hints()


class Catalog(Value, frozen=True):
    tools: tuple[RemoteTool, ...] = ()
    # Tools that cannot be offered, with the reason.
    left_out: dict[str, str] = {}
    instructions: str = ""
    has_resources: bool = False
    has_prompts: bool = False


class Notification(Value, frozen=True):
    method: str
    params: Json = {}


class Unavailable(ToolError):
    """The server did not take the request, so nothing has happened."""


class Disconnected(Unavailable):
    """The connection had ended before the request, which a new one may take."""


class Unanswered(ToolError):
    """The request may have reached the server, and no answer came."""


class TimedOut(Unanswered):
    """The server is too slow, so trying again would only double the wait."""


def prefix_of(server: str) -> str:
    """The prefix of a server's tools. None begins another, so a rule never covers two servers."""
    legal = re.sub("_+", "_", _ILLEGAL.sub("_", server)).strip("_")
    return f"mcp__{_fitted(server, legal, MAX_SERVER_CHARS)}__"


def name_of(server: str, tool: str) -> str:
    """Our name for a tool. It depends on nothing else, so a resumed call finds the same tool."""
    prefix = prefix_of(server)
    return prefix + _fitted(tool, _ILLEGAL.sub("_", tool), MAX_NAME_CHARS - len(prefix))


def _fitted(name: str, legal: str, width: int) -> str:
    if legal == name and 0 < len(name) <= width:
        return name
    mark = digest(name.encode(errors="replace"), 8)
    return f"{legal[: width - len(mark) - 1]}-{mark}"


def parameters_from(schema: Json) -> Json:
    """One object that admits whatever `schema` does. The server still checks the exact rule.

    Raises `ValueError` if the schema describes no object.
    """
    try:
        properties, required = _fields(schema, schema, MAX_SCHEMA_DEPTH)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("its schema is malformed") from None
    dropped = {*_NOT_AT_ROOT, "required"}
    if schema.keys() & {*_BRANCHES, "$ref"}:
        dropped.add("additionalProperties")
    kept = {key: value for key, value in schema.items() if key not in dropped}
    kept |= {"type": "object", "properties": properties}
    return kept | {"required": sorted(required)} if required else kept


def _fields(schema: Json, root: Json, depth: int) -> tuple[Json, set[str]]:
    if not depth:
        raise ValueError("its schema refers to itself")
    if "object" not in schema.get("type", "object"):
        raise ValueError("its arguments are not an object")
    given, required = schema.get("properties") or {}, set(schema.get("required") or ())
    properties = {name: {} if field is True else {**field} for name, field in given.items()}
    groups = {key: schema.get(key, ()) for key in _BRANCHES}
    if "$ref" in schema:
        groups["allOf"] = [*groups["allOf"], _target(schema["$ref"], root)]
    for key, branches in groups.items():
        parts = [_fields(each, root, depth - 1) for each in branches if each.get("type") != "null"]
        for name, field in (item for fields, _ in parts for item in fields.items()):
            if properties.setdefault(name, field) != field:
                properties[name] = {"anyOf": [properties[name], field]}
        if needs := [names for _, names in parts]:
            required |= set.union(*needs) if key == "allOf" else set.intersection(*needs)
    return properties, required


def _target(reference: str, root: Any) -> Any:
    for key in reference.removeprefix("#/").split("/"):
        root = root[key]
    return root
