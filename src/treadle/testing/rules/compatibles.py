"""The rules of Chat Completions: OpenAI's, and those of the vendors that serve the same API."""

import re
from dataclasses import replace

from treadle.testing.request import Refusal, Request
from treadle.testing.rules import anthropic, google, openai
from treadle.testing.turns import Turn

MAX_CALL_ID = 40
MISTRAL_ID = "[a-zA-Z0-9]{9}"
UNSCRIPTED_REASONING = "Thinking."


def check(request: Request) -> None:
    openai.check_shared(request)
    openai.check_limit(request, "max_tokens")
    openai.check_limit(request, "max_completion_tokens")
    openai.check_effort(request, "reasoning_effort", request.body.get("reasoning_effort"))
    for call in request.calls:
        openai.check_length("tool_calls.id", call.id, MAX_CALL_ID)
    if any(message.images and message.role != "user" for message in request.messages):
        raise Refusal("Image URLs are only allowed for messages with role 'user'.")
    # Only a gateway signs reasoning on this API, and it passes on Anthropic's refusals.
    BY_VENDOR.get(request.traits.vendor, anthropic.check_binding)(request)


def _check_openai(request: Request) -> None:
    if "max_tokens" in request.body:
        raise Refusal(
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
            "unsupported_parameter",
        )


def _check_deepseek(request: Request) -> None:
    replies = (message for message in request.body["messages"] if message.get("tool_calls"))
    if not _is_off(request) and any(it.get("reasoning_content") is None for it in replies):
        raise Refusal(
            "The `reasoning_content` in the thinking mode must be passed back to the API."
        )


def _check_mistral(request: Request) -> None:
    for call in request.calls:
        if not re.fullmatch(MISTRAL_ID, call.id):
            raise Refusal(
                f"Tool call id was {call.id} but must be a-z, A-Z, 0-9, with a length of 9."
            )


def _check_google(request: Request) -> None:
    for message in reversed(request.body["messages"]):
        if message["role"] == "user":
            return
        for call in (message.get("tool_calls") or [])[:1]:
            extra = call.get("extra_content", {}).get("google", {})
            google.check_signature(extra.get("thought_signature"))


BY_VENDOR = {
    "anthropic": anthropic.check_content,
    "openai": _check_openai,
    "deepseek": _check_deepseek,
    "mistral": _check_mistral,
    "google": _check_google,
}


def _is_off(request: Request) -> bool:
    return (request.body.get("thinking") or {}).get("type") == "disabled"


def shown(request: Request, turn: Turn) -> Turn:
    """The reply of a model that thinks by default."""
    if request.traits.vendor == "openai" or _is_off(request):
        return replace(turn, reasoning="", signed=False)
    if request.traits.vendor == "deepseek":
        return replace(turn, reasoning=turn.reasoning or UNSCRIPTED_REASONING, signed=False)
    return replace(turn, signed=True)
