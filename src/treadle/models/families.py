"""What each family of models accepts, told by the model's name, whichever provider serves it.

The first request needs these facts, and the price table is too slow to load before it.
"""

import re
from collections.abc import Sequence
from typing import Literal, get_args

from treadle.core.content import Value
from treadle.core.grant import Think

LEVELS: tuple[Think, ...] = get_args(Think)
LOW_TO_HIGH: tuple[Think, ...] = ("low", "medium", "high")
_TO_XHIGH: tuple[Think, ...] = (*LOW_TO_HIGH, "xhigh")
_TO_MAX: tuple[Think, ...] = (*_TO_XHIGH, "max")


class Family(Value, frozen=True):
    # The reasoning levels that it takes, weakest first. With none, the API's usual ones are sent.
    levels: tuple[Think, ...] = ()
    max_output: int | None = None
    # A "budget" is a number of tokens in place of a level. Claude's other ways are "adaptive",
    # which thinks only when asked to, and "unasked". "never" refuses every reasoning setting.
    thinks: Literal["budget", "adaptive", "unasked", "never"] | None = None
    # What stands for `off` on Messages, for a Claude that refuses "disabled".
    least_thinking: str | None = None
    # Given where the price table has none.
    context_window: int | None = None
    sees_images: bool = True


# The first pattern that is found in a name decides. The last of a vendor's covers its next models.
FAMILIES: dict[str, Family] = {
    r"claude-[a-z]+-4[-.]5": Family(max_output=64_000, thinks="budget"),
    r"claude-[a-z]+-4[-.]6": Family(("off", *LOW_TO_HIGH, "max"), 128_000, "adaptive"),
    r"claude-[a-z]+-4[-.][7-9]": Family(("off", *_TO_MAX), 128_000, "adaptive"),
    r"claude-(3|[a-z]+-4)": Family(max_output=32_000, thinks="budget"),
    r"claude-sonnet-5[-.]5": Family(_TO_MAX, 128_000, "unasked", "between_tools"),
    r"claude-(haiku-5[-.]5|(sonnet|opus)-5(?![-.]\d\b))": Family(
        ("off", *_TO_MAX), 128_000, "unasked"
    ),
    r"claude-[a-z]+-(\d|latest)": Family(_TO_MAX, 128_000, "unasked"),
    r"gpt-oss": Family(LOW_TO_HIGH, 65_536, sees_images=False),
    r"gpt-4o": Family(max_output=16_384, thinks="never"),
    r"gpt-[34]": Family(thinks="never"),
    r"gpt-5\.\d-pro": Family(("medium", "high", "xhigh"), 128_000),
    r"gpt-5(-mini|-nano)?(-\d|$)": Family(("minimal", *LOW_TO_HIGH), 128_000),
    r"gpt-5\.1": Family(("off", *LOW_TO_HIGH), 128_000),
    r"gpt-5\.[2-5]": Family(("off", *_TO_XHIGH), 128_000),
    r"gpt-(5\.6-(luna|sol|terra)|6-(luna|sol)|6\.1-terra)": Family(("off", *_TO_MAX), 128_000),
    r"gpt-(5\.6|[6-9])": Family(_TO_MAX, 128_000),
    r"gemini-2\.5-pro": Family(LEVELS[1:], 65_536, "budget"),
    r"gemini-[12]": Family(thinks="budget"),
    r"gemini-3(\.[1-6])?-flash": Family(("minimal", *LOW_TO_HIGH), 65_536),
    r"gemini-4-(hydrogen|neon)": Family(_TO_XHIGH, 65_536),
    r"gemini-": Family(LOW_TO_HIGH, 65_536),
    r"grok-4\.3": Family(("off", *_TO_XHIGH)),
    r"grok-(4\.[5-9]|[5-9])": Family(_TO_XHIGH, 500_000),
    r"deepseek-v4-pro": Family(max_output=384_000, sees_images=False),
    r"deepseek-(v4|flash)": Family(max_output=384_000),
    r"mistral-(medium|small)-latest": Family(("off", "high"), 262_144, context_window=262_144),
    r"mistral-large-(4|latest)": Family(LOW_TO_HIGH, 262_144),
}


def family_of(model: str) -> Family:
    name = model.lower()
    for pattern, family in FAMILIES.items():
        # Compiling them all would slow each start. Each begins with four plain characters.
        if pattern[:4] in name and re.search(pattern, name):
            return family
    return Family()


def nearest(level: Think, accepted: Sequence[Think]) -> Think:
    """The strongest level that is no stronger, or else the weakest. Only `off` gives `off`."""
    choices = [each for each in accepted if each != "off" or level == "off"]
    no_stronger = [each for each in choices if LEVELS.index(each) <= LEVELS.index(level)]
    return no_stronger[-1] if no_stronger else choices[0]
