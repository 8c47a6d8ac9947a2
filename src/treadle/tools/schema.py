"""JSON Schemas for tools' arguments, as short as they can be: each is sent with every request."""

from functools import lru_cache
from typing import Annotated, Any

import msgspec

NonEmpty = Annotated[str, msgspec.Meta(min_length=1)]
# For an argument that is accepted, since other agents have it, but is not worth its place in every
# request.
UNLISTED = msgspec.Meta(extra_json_schema={"unlisted": True})
Limit = Annotated[int, msgspec.Meta(ge=0), UNLISTED]


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """The base of a tool's arguments. A misspelt name is an error, never silently dropped."""


@lru_cache
def parameters_of(arguments: type) -> dict[str, Any]:
    """Returns the schema that the model is sent. All sessions share it, so nobody may change it."""
    accepted = accepted_by(arguments)
    fields = accepted["properties"]
    listed = {name: each for name, each in fields.items() if not each.get("unlisted")}
    return accepted | {"properties": listed}


def signature(schema: dict[str, Any]) -> str:
    """The names in an object's schema, as in `path, edits: [{old_text, new_text}], limit?`."""
    names = []
    for name, each in schema.get("properties", {}).items():
        name += "" if name in schema.get("required", ()) else "?"
        if isinstance(items := each.get("items"), dict) and "properties" in items:
            name += f": [{{{signature(items)}}}]"
        elif "enum" in each:
            name += f": {'|'.join(map(str, each['enum']))}"
        names.append(name)
    return ", ".join(names)


@lru_cache
def accepted_by(arguments: type[Any]) -> dict[str, Any]:
    """The schema with the unlisted arguments too."""
    schema = msgspec.json.schema(arguments)
    definitions = schema.pop("$defs", {})
    parameters: dict[str, Any] = _compact(schema, definitions, ())
    parameters.pop("description", None)
    return parameters


def _compact(node: Any, definitions: dict[str, Any], trail: tuple[str, ...]) -> Any:
    """Inlines references, and drops titles, empty defaults and the null of optional fields."""
    if isinstance(node, list):
        return [_compact(item, definitions, trail) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if reference := node.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name in trail:
            return {"type": "object"}
        return _compact(definitions[name] | node, definitions, (*trail, name))
    choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1 and "default" in node:
        del node["anyOf"]
        return _compact(choices[0] | node, definitions, trail)

    compact: dict[str, Any] = {}
    for key, value in _trimmed(node).items():
        if key == "properties":
            compact[key] = {
                name: _compact(item, definitions, trail) for name, item in value.items()
            }
        elif key in ("items", "prefixItems", "anyOf", "additionalProperties"):
            compact[key] = _compact(value, definitions, trail)
        else:
            compact[key] = value
    return compact


def _trimmed(node: dict[str, Any]) -> dict[str, Any]:
    # Some providers need a type beside an enum.
    if "enum" in node and all(isinstance(choice, str) for choice in node["enum"]):
        node = node | {"type": "string"}
    # `parse` enforces these, and a model learns nothing from them.
    enforced = (("additionalProperties", False), ("minLength", 1))
    return {
        key: value
        for key, value in node.items()
        if key != "title"
        and (key, value) not in enforced
        and (value or key not in ("default", "required"))
    }
