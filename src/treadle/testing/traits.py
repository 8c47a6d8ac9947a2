"""What sets one real model apart from another. A name that is not listed has no such limits."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

LOW_TO_HIGH = ("low", "medium", "high")
LOW_TO_XHIGH = (*LOW_TO_HIGH, "xhigh")
LOW_TO_MAX = (*LOW_TO_XHIGH, "max")


@dataclass(frozen=True)
class Traits:
    vendor: Literal["", "anthropic", "openai", "google", "deepseek", "xai", "mistral"] = ""
    # It reasons in every reply unless it is told not to, and shows that only if it is asked to.
    thinks: bool = False
    efforts: tuple[str, ...] | None = None
    # The values of `thinking.type` that it takes on the Messages API.
    thinking_types: tuple[str, ...] | None = None
    max_output: int | None = None
    max_images: int | None = None
    min_cached: int = 1024


CLAUDE = Traits("anthropic", False, LOW_TO_MAX, None, 128_000, max_images=600)
CLAUDE_5 = replace(CLAUDE, thinks=True, thinking_types=("adaptive",), min_cached=512)
GPT_6 = Traits("openai", thinks=True, efforts=LOW_TO_MAX, max_output=128_000)
GEMINI_3 = Traits("google", thinks=True, efforts=LOW_TO_HIGH, max_output=65_536, min_cached=4096)

# The first match counts. Clouds and gateways put words of their own before a Claude's name.
MODELS = {
    r".*claude-sonnet-5[-.]5": replace(CLAUDE_5, thinking_types=("adaptive", "between_tools")),
    r".*claude-haiku-5[-.]5": replace(CLAUDE_5, thinking_types=("adaptive", "disabled")),
    r".*claude-(sonnet-5[-.]6|opus-5[-.]5|fable-5)": CLAUDE_5,
    r".*claude-(sonnet|opus)-4[-.]6": replace(
        CLAUDE, efforts=(*LOW_TO_HIGH, "max"), thinking_types=("adaptive", "enabled", "disabled")
    ),
    r".*claude-haiku-4[-.]5": Traits(
        "anthropic", False, (), ("enabled", "disabled"), 64_000, min_cached=4096
    ),
    r".*claude-": Traits("anthropic"),
    r"gpt-6(-luna|-sol|\.1-terra)": replace(GPT_6, efforts=("none", *LOW_TO_MAX)),
    r"gpt-6": GPT_6,
    r"openai/gpt-oss": Traits(efforts=LOW_TO_HIGH, max_output=65_536),
    r"gemini-(3\.8-flash|3\.1-pro)": GEMINI_3,
    r"gemini-[34]": replace(GEMINI_3, efforts=None),
    r"deepseek-(v4|flash)": Traits("deepseek", True, LOW_TO_MAX, max_output=384_000),
    r"grok-4\.[67]": Traits("xai", efforts=LOW_TO_XHIGH),
    r"mistral-medium": Traits("mistral", efforts=("none", "high")),
    r"(mi|code|dev|magi)stral-": Traits("mistral"),
}


@cache
def traits_of(model: str) -> Traits:
    return next((traits for name, traits in MODELS.items() if re.match(name, model)), Traits())
