"""Holds a sub-call's answer to a JSON Schema."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from treadle.runtime.schemas import check_schema, faults

FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self.instruction = _instruction(msgspec.json.encode(schema))

    def fitted(self, answer: str) -> str:
        """The answer's JSON. A `ValueError` ends the sentence "The answer …"."""
        text = fenced[1] if (fenced := FENCED.fullmatch(answer.strip())) else answer.strip()
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise ValueError(f"is not JSON ({error})") from None
        if found := faults(self._schema, value):
            raise ValueError(f"does not fit the schema ({'; '.join(found)})")
        return text


# A batch has one schema for all its prompts, which is checked once.
@lru_cache(16)
def _instruction(schema: bytes) -> str:
    check_schema(msgspec.json.decode(schema))
    return f"Answer with only JSON that fits this schema: {schema.decode()}"
