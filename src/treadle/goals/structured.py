"""`--schema` and `output_type`: the final answer is JSON that fits, after a few repairs at most.

An `output_type` is whatever msgspec decodes, or a pydantic model.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.history import shortened
from treadle.core.keys import Note
from treadle.runtime.feature import Feature
from treadle.runtime.schemas import faults
from treadle.settings.options import SCHEMA

# The run's budget, which names it, and how many repairs it has been asked for.
REPAIRS = Note[tuple[str, int]]("schema.repairs")
MAX_REPAIRS = 3
MAX_FAULT_CHARS = 4000
_FENCE = re.compile(r"^```[^\n`]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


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
    """Decodes JSON as a type. Raises `ValueError`, as both libraries and validators do."""
    if _is_pydantic(kind):
        return kind.model_validate_json(text)
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_json_schema")


class Structured(Feature):
    def prompt(self) -> str:
        schema = msgspec.json.encode(SCHEMA.get(self.session.state.settings)).decode()
        return Path(__file__).with_suffix(".md").read_text().strip().format(schema=schema)

    def final_answer(self, text: str) -> str:
        """Unwraps the JSON, which models fence out of habit, unless it is unclear which block."""
        blocks = _FENCE.findall(text)
        return (blocks[0] if len(blocks) == 1 else text).strip()

    async def before_ending(self) -> Sequence[ev.Event]:
        state = self.session.state
        run, repairs = REPAIRS.get(state) or ("", 0)
        repairs = repairs if run == state.settings.budget else 0
        fault = shortened(self._fault(self.final_answer(state.run.answer)), MAX_FAULT_CHARS)
        if not fault:
            return [REPAIRS.event(None)] if repairs else []
        if repairs >= MAX_REPAIRS:
            text = f"the answer does not fit the schema after {MAX_REPAIRS} repairs:\n{fault}"
            return [ev.Closing("failed", text)]
        text = f"Your answer does not fit the schema:\n{fault}\nReply with the mended JSON alone."
        counted = REPAIRS.event((state.settings.budget, repairs + 1))
        return [counted, ev.Message(text, source="runtime")]

    def _fault(self, text: str) -> str:
        """Returns how the text fails to fit the schema, if it does."""
        schema, kind = (
            SCHEMA.get(self.session.state.settings) or {},
            self.session.environment.output_type,
        )
        try:
            # The answer is stored without keys, and it is the stored one that has to fit.
            text = self.session.environment.clean_text(text)
            if found := faults(schema, msgspec.json.decode(text)):
                return "\n".join(found)
            if kind is not None:
                decoded(text, kind)
        except msgspec.DecodeError as error:
            return f"it is not one JSON value ({error})"
        except RecursionError:
            return "it is nested too deeply"
        except ValueError as error:
            return str(error) or repr(error)
        return ""
