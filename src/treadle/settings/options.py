"""A run's options. Flags, keyword arguments and config files all use these names."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal, TypedDict, cast

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import Grant, Limits, Mode, RunSettings, Think, Tier
from treadle.settings.validation import checked

Count = Annotated[int, Meta(gt=0, le=10**15)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]
# The `max_cost` that also lifts the default limit of an unattended run.
NO_CAP: Final = "none"

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "": 1}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) *(ms|[smhd]|$) *")


class LimitOptions(TypedDict, total=False):
    max_steps: Count | None
    max_tokens: Count | None
    max_cost: Dollars | Literal["none"] | None
    # Seconds, or a duration such as "15m".
    timeout: float | str | None


class Options(LimitOptions, total=False):
    model: str | None
    base_url: str | None
    fallbacks: Sequence[str] | None
    think: Think | None
    tier: Tier | None
    context_window: Count | None
    mode: Mode | None
    tools: Sequence[str] | None
    plan: bool | None
    never_ask: bool | None
    role: str | None
    manager: bool | None
    input: Sequence[str] | str | None
    worktree: bool | None
    fleet: bool | None
    remote: str | None
    ref: str | None
    fleet_queue: str | None
    until: Sequence[str] | str | None
    check_timeout: float | str | None
    preflight: bool | None
    goal: str | None
    protect: Sequence[str] | str | None
    schema: dict[str, Any] | None


# These are fields of `RunSettings`. Any other option is a feature's, and is recorded by its name.
_CORE = {"model", "base_url", "fallbacks", "think", "tier", "context_window", "mode", "tools"}
_CORE |= LimitOptions.__optional_keys__
# A role's text is recorded under this name, so that a resume does not depend on its file.
ROLE_PROMPT = "role_prompt"
# Any of these has a run's work verified before it completes.
GOAL_OPTIONS = frozenset({"until", "goal", "protect"})
DEFAULT_CHECK_SECONDS = 1800
_VARIABLES = {"TREADLE_MODEL": "model", "TREADLE_BASE_URL": "base_url"}


def given(values: Mapping[str, Any], source: str) -> Options:
    """Checked options, without those that are None."""
    return checked({k: v for k, v in values.items() if v is not None}, Options, source)


def from_environment(env: Mapping[str, str]) -> Options:
    values = {option: env.get(name, "").strip() or None for name, option in _VARIABLES.items()}
    return given(values, "the environment")


def carried_over(settings: RunSettings) -> Options:
    """What a session's next run keeps of its last. Limits are for one run only."""
    kept = Options(
        # A session that was imported with no model configured has none yet.
        model=settings.model or None,
        base_url=settings.base_url,
        think=settings.think,
        tier=settings.tier,
        context_window=settings.context_window,
        mode=settings.grant.after_plan or settings.grant.mode,
        plan=True if settings.grant.after_plan else None,
        tools=settings.grant.tools,
        manager=settings.options.get("manager"),
    )
    return cast(Options, {name: value for name, value in kept.items() if value is not None})


def merged(*layers: Options) -> Options:
    """Later layers win. A URL, window or tier set beside one model is not used for another."""
    result = Options()
    for layer in layers:
        before, after = result.get("model"), layer.get("model")
        if before and after and before != after:
            result.pop("context_window", None)
            if provider_of(before) != provider_of(after):
                result.pop("base_url", None)
                result.pop("tier", None)
        result.update(layer)
    return result


def provider_of(model: str) -> str:
    return model.partition("/")[0].strip().casefold()


def settings_from(options: Options, cwd: str, model: str) -> RunSettings:
    tools = options.get("tools")
    if options.get("until"):
        options = {"preflight": True, **options}
    return RunSettings(
        cwd=cwd,
        model=model,
        base_url=options.get("base_url"),
        think=options.get("think"),
        tier=options.get("tier"),
        context_window=options.get("context_window"),
        fallbacks=tuple(options.get("fallbacks") or ()),
        grant=Grant(
            options.get("mode") or "auto",
            None if tools is None else tuple(tools),
            limits_from(options, Limits()),
        ),
        options={name: value for name, value in options.items() if name not in _CORE},
    )


def has_preflight(settings: RunSettings) -> bool:
    """Whether the run tries its checks before its first request, and notes how they went."""
    return bool(settings.options.get("until") and settings.options.get("preflight"))


def limits_from(options: LimitOptions, otherwise: Limits) -> Limits:
    timeout, cost = options.get("timeout"), options.get("max_cost")
    if cost:
        usd = None if cost == NO_CAP else cost
        otherwise = replace(otherwise, cost_usd=usd, default_cost_usd=None, uncapped=not usd)
    return replace(
        otherwise,
        steps=options.get("max_steps") or otherwise.steps,
        tokens=options.get("max_tokens") or otherwise.tokens,
        seconds=otherwise.seconds if timeout is None else seconds_in(timeout),
    )


def seconds_in(duration: float | str) -> float:
    text = f"{duration:f}" if isinstance(duration, int | float) else duration.strip().lower()
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _DURATION.findall(text))
    if _DURATION.sub("", text) or seconds <= 0:
        raise UsageError(f"{duration!r} is not a duration", "Write it as 90s, 15m, 2h or 1d.")
    return seconds


def with_model(settings: RunSettings, model: str) -> RunSettings:
    """The URL and the tier belong to the provider, and the window to the model."""
    if model == settings.model:
        return settings
    if provider_of(model) != provider_of(settings.model):
        settings = replace(settings, base_url=None, tier=None)
    return replace(settings, model=model, context_window=None)
