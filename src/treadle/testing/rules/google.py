"""Google's rules."""

import re
from dataclasses import replace
from itertools import pairwise

from treadle.testing.blocks import Json
from treadle.testing.images import images_in
from treadle.testing.request import Refusal, Request
from treadle.testing.signatures import is_genuine
from treadle.testing.turns import Turn

TOOL_NAME = "[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
MAX_IMAGES = 3600
# It stands in for the signature of another model's call, as it is or in base64.
FOREIGN_CALL = ("skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=")
UNANSWERED = (
    "Please ensure that the number of function response parts is equal to the number of "
    "function call parts of the function call turn."
)


def check(request: Request) -> None:
    for index, name in enumerate(request.tools):
        if not re.fullmatch(TOOL_NAME, name):
            raise Refusal(
                f"function_declarations[{index}].name: Invalid function name. "
                "Must start with a letter or an underscore, with a maximum length of 128."
            )
    if len(images_in(request)) > MAX_IMAGES:
        raise Refusal(f"The request has more than the {MAX_IMAGES} images that are supported.")
    _check_settings(request)
    contents = request.body["contents"]
    for reply, following in pairwise(contents):
        calls = _with(reply, "functionCall")
        if calls and len(calls) != len(_with(following, "functionResponse")):
            raise Refusal(UNANSWERED)
    if request.traits.thinks:
        _check_signatures(contents)


def _with(content: Json, field: str) -> list[Json]:
    return [part for part in content["parts"] if field in part]


def _thinking(request: Request) -> Json:
    """Reads the thinking config, whose fields Google takes in either spelling."""
    config = request.body.get("generationConfig", {}).get("thinkingConfig", {})
    return {name.replace("_", "").lower(): value for name, value in config.items()}


def _check_settings(request: Request) -> None:
    thinking, traits = _thinking(request), request.traits
    level, budget = thinking.get("thinkinglevel"), thinking.get("thinkingbudget")
    if level and budget is not None:
        raise Refusal("You can only set only one of thinking budget and thinking level.")
    if level and traits.efforts and level.lower() not in traits.efforts:
        raise Refusal(f"Thinking level {level.upper()} is not supported for this model.")
    if budget == 0 and traits.efforts:
        raise Refusal("Budget 0 is invalid. This model only works in thinking mode.")
    asked = request.body.get("generationConfig", {}).get("maxOutputTokens")
    if asked and traits.max_output and asked > traits.max_output:
        raise Refusal(
            f"Unable to submit request because it has a maxOutputTokens value of {asked} but the "
            f"supported range is from 1 (inclusive) to {traits.max_output + 1} (exclusive)."
        )


def _check_signatures(contents: list[Json]) -> None:
    """Refuses a reply since the user last spoke whose first call is not signed."""
    for content in reversed(contents):
        if content.get("role") != "model" and not _with(content, "functionResponse"):
            return
        for part in _with(content, "functionCall")[:1]:
            check_signature(part.get("thoughtSignature"))


def check_signature(signature: str | None) -> None:
    if not signature:
        raise Refusal("Function call is missing a thought_signature in functionCall parts.")
    if signature not in FOREIGN_CALL and not is_genuine(signature):
        raise Refusal("Corrupted thought signature.")


def shown(request: Request, turn: Turn) -> Turn:
    """The reply of a model that thinks by default."""
    summary = turn.reasoning if _thinking(request).get("includethoughts") else ""
    return replace(turn, reasoning=summary, signed=True)
