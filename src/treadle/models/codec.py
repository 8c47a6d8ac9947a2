"""Encodes and decodes the providers' JSON, as valid UTF-8 whatever the text holds."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]
_OBJECT = msgspec.json.Decoder(Json)


def well_formed(text: str) -> str:
    """The text with the halves of a surrogate pair joined, and a lone half replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return well_formed(text).encode()


def decode(text: str) -> Any:
    """Decodes JSON, even with half a surrogate pair, whose other half may come next."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return json.loads(text)


def json_object(text: str | bytes) -> Json | None:
    """The object that the text holds, if it is strict JSON."""
    try:
        return _OBJECT.decode(text)
    except (ValueError, RecursionError):
        return None


def present(**fields: object) -> Json:
    """An object of the fields that have a value: APIs refuse nulls and empty lists."""
    return {name: value for name, value in fields.items() if value or value is False}
