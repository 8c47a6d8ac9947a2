"""Anthropic's rules."""

import re
from dataclasses import replace

from treadle.testing.blocks import Json
from treadle.testing.images import encoded_size, images_in, longest_side
from treadle.testing.request import Refusal, Request
from treadle.testing.signatures import mismatches
from treadle.testing.turns import Turn

TOOL_NAME = "^[a-zA-Z0-9_-]{1,128}$"
CALL_ID = "^[a-zA-Z0-9_-]{1,64}$"
MAX_MARKS = 4
MIN_BUDGET = 1024
MAX_IMAGE_BYTES = 5 * 2**20
MAX_IMAGES = 100
MAX_PIXELS = 8000
MANY_IMAGES, MAX_PIXELS_OF_MANY = 20, 2000
BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING_OFF = ("disabled", "between_tools")


def check(request: Request) -> None:
    _check_tools(request)
    _check_limit(request)
    _check_thinking(request)
    _check_effort(request)
    check_content(request)
    if request.traits.thinks and request.messages[-1].role == "assistant":
        raise Refusal(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )


def check_content(request: Request) -> None:
    """The rules that also reach a client through a gateway."""
    marks = sum(block.marked for block in request.blocks) + bool(request.body.get("cache_control"))
    if marks > MAX_MARKS:
        raise Refusal(
            f"A maximum of {MAX_MARKS} blocks with cache_control may be provided. Found {marks}."
        )
    _check_images(request)
    check_binding(request)


def check_binding(request: Request) -> None:
    binding = _thinking(request).get("block_binding") or {}
    drops = binding.get("prefix_mismatch_behavior") == "drop_block"
    for path, cause in mismatches(request):
        invalid = f"{path}: Invalid `signature` in `thinking` block"
        if cause == "forged":
            raise Refusal(invalid)
        if cause == "prefix" and not drops:
            raise Refusal(
                f"{invalid}. The block is bound to a different conversation. Remove the block, "
                'or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )
        request.outcome.dropped[path] = cause


def _thinking(request: Request) -> Json:
    return request.body.get("thinking") or {}


def _check_tools(request: Request) -> None:
    for index, tool in enumerate(request.body.get("tools", [])):
        where = f"tools.{index}.custom"
        if not re.fullmatch(TOOL_NAME, tool["name"]):
            raise Refusal(f"{where}.name: String should match pattern '{TOOL_NAME}'")
        if tool.get("input_schema", {}).keys() & {"oneOf", "allOf", "anyOf"}:
            raise Refusal(
                f"{where}.input_schema: "
                "input_schema does not support oneOf, allOf, or anyOf at the top level"
            )
    if len(set(request.tools)) < len(request.tools):
        raise Refusal("tools: Tool names must be unique.")
    if not all(re.fullmatch(CALL_ID, call.id) for call in request.calls):
        raise Refusal(f"tool_use.id: String should match pattern '{CALL_ID}'")


def _check_limit(request: Request) -> None:
    asked, most = request.body.get("max_tokens", 1), request.traits.max_output
    if most and asked > most:
        raise Refusal(
            f"max_tokens: {asked} > {most}, which is the maximum allowed number of output tokens "
            f"for {request.model}"
        )


def _check_thinking(request: Request) -> None:
    if not (thinking := _thinking(request)):
        return
    kind, kinds = thinking["type"], request.traits.thinking_types
    if kinds and kind not in kinds:
        raise Refusal(f'"thinking.type.{kind}" is not supported for this model.')
    extra = thinking.keys() - {"type"}
    if kind not in THINKING_OFF:
        extra -= {"display", "budget_tokens"} if kind == "enabled" else {"display"}
        if BINDING_BETA in request.headers.get("anthropic-beta", ""):
            extra -= {"block_binding"}
    if extra:
        raise Refusal(f"thinking.{kind}.{min(extra)}: Extra inputs are not permitted")
    if kind == "enabled":
        _check_budget(thinking["budget_tokens"], request.body["max_tokens"])
    if kind not in THINKING_OFF and request.body.get("temperature", 1) != 1:
        raise Refusal("`temperature` may only be set to 1 when thinking is enabled.")


def _check_budget(budget: int, max_tokens: int) -> None:
    if budget < MIN_BUDGET:
        raise Refusal(
            f"thinking.enabled.budget_tokens: Input should be greater than or equal to {MIN_BUDGET}"
        )
    if budget >= max_tokens:
        raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`.")


def _check_effort(request: Request) -> None:
    effort, efforts = request.body.get("output_config", {}).get("effort"), request.traits.efforts
    if effort is None or efforts is None:
        return
    if effort not in efforts:
        raise Refusal(f"This model does not support effort level '{effort}'.")
    is_off = _thinking(request).get("type") in THINKING_OFF
    if request.traits.thinks and is_off and effort in ("xhigh", "max"):
        raise Refusal(
            f"output_config.effort '{effort}' is not supported when thinking is disabled on this "
            "model. Use effort 'high' or below, or enable thinking."
        )


def _check_images(request: Request) -> None:
    images, most = images_in(request), request.traits.max_images or MAX_IMAGES
    if len(images) > most:
        raise Refusal(f"too much media: 0 document pages + {len(images)} images > {most}")
    many = len(images) > MANY_IMAGES
    pixels = MAX_PIXELS_OF_MANY if many else MAX_PIXELS
    for image in images:
        if (size := encoded_size(image)) > MAX_IMAGE_BYTES:
            raise Refusal(
                f"image.source.base64: image exceeds 5 MB maximum: {size} bytes > "
                f"{MAX_IMAGE_BYTES} bytes"
            )
        if longest_side(image) > pixels:
            raise Refusal(
                "image.source.base64.data: At least one of the image dimensions exceed max "
                f"allowed size{' for many-image requests' if many else ''}: {pixels} pixels"
            )


def shown(request: Request, turn: Turn) -> Turn:
    """The reply of a model that thinks by default. Its text between calls counts as thinking."""
    thinking = _thinking(request)
    kind, display = thinking.get("type"), thinking.get("display")
    if kind == "disabled":
        return replace(turn, reasoning="", signed=False)
    narration, text = (turn.text, "") if turn.calls else ("", turn.text)
    if kind == "between_tools":
        return replace(turn, reasoning=narration, text=text, signed=bool(narration))
    displayed = {"summarized": [turn.reasoning, narration], "updates": [narration]}
    parts = displayed.get(display or "omitted", [])
    return replace(turn, reasoning="\n\n".join(filter(None, parts)), text=text, signed=True)
