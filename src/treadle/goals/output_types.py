"""A program's `output_type`: whatever msgspec decodes, or a pydantic model."""

from typing import Any

import msgspec

from treadle.core.errors import UsageError


def schema_of(kind: Any) -> dict[str, Any]:
    try:
        schema: dict[str, Any] = (
            kind.model_json_schema() if _is_pydantic(kind) else msgspec.json.schema(kind)
        )
    except (TypeError, NameError) as error:
        raise UsageError(
            f"{kind!r} cannot be an output_type: {str(error).splitlines()[0]}",
            "Use a dataclass, a msgspec struct, a TypedDict or a pydantic model.",
        ) from None
    return schema


def decoded(text: str, kind: Any) -> Any:
    """Raises `ValueError`, as both libraries and the types' own validators do."""
    if _is_pydantic(kind):
        return kind.model_validate_json(text)
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_json_schema")
