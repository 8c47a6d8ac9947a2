"""A run's options. Flags, keyword arguments and config files all use these names."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal, TypedDict, cast

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import Grant, Limits, Mode, RunSettings, Think, Tier
from treadle.core.keys import Option, Survives, surviving
from treadle.core.regex import lazy_compile
from treadle.settings.validation import checked
from treadle.util import encodings

Count = Annotated[int, Meta(gt=0, le=10**15)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]
# The `max_cost` that also lifts the default limit of an unattended run.
NO_CAP: Final = "none"
MOST_ATTEMPTS = 16

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "": 1}
_DURATION = lazy_compile(r"(\d{1,9}(?:\.\d+)?) *(ms|[smhd]|$) *")


class LimitOptions(TypedDict, total=False):
    max_steps: Count | None
    max_tokens: Count | None
    max_cost: Dollars | Literal["none"] | None
    # Seconds, or a duration such as "15m".
    timeout: float | str | None


class Options(LimitOptions, total=False):
    """What a user can set. It is the public form of the `Option`s that have these names."""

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
    wakeups: bool | None
    propose_lessons: bool | None
    role: str | None
    manager: bool | None
    input: Sequence[str] | str | None
    encoding: str | None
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
    attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)] | None
    attempt_models: Sequence[str] | None
    first_pass: bool | None


_OF_THE_MODEL = Survives.NEXT_RUN | Survives.NEW_SESSION
# These become fields of `RunSettings`, which a child and a fork copy. Read them there.
FIELDS = {
    option.name
    for option in (
        Option[str]("model", _OF_THE_MODEL),
        Option[str]("base_url", _OF_THE_MODEL),
        Option[Think]("think", _OF_THE_MODEL),
        Option[Tier]("tier", _OF_THE_MODEL),
        Option[Count]("context_window", _OF_THE_MODEL),
        Option[Sequence[str]]("fallbacks", Survives.NEW_SESSION),
        Option[Mode]("mode", Survives.NEXT_RUN),
        Option[Sequence[str]]("tools", Survives.NEXT_RUN),
        Option[bool]("never_ask"),
        Option[Count]("max_steps"),
        Option[Count]("max_tokens"),
        Option[Dollars | Literal["none"]]("max_cost"),
        Option[float | str]("timeout"),
    )
}
# It is set from the start of a run until its plan is accepted.
PLAN = Option[bool]("plan", Survives.NEXT_RUN | Survives.FORK)
ROLE = Option[str]("role", Survives.NEXT_RUN | Survives.FORK | Survives.ATTEMPT)
# The role's text, so that a session does not depend on the role's file.
ROLE_PROMPT = Option[str]("role_prompt", Survives.NEXT_RUN | Survives.FORK | Survives.ATTEMPT)
# The encoding of the user's text, where that is not UTF-8.
ENCODING = Option[str](
    "encoding", Survives.NEXT_RUN | Survives.CHILD | Survives.FORK | Survives.ATTEMPT
)
# What the run has to prove. The runtime and the sandbox read these, as well as `goals`.
UNTIL = Option[Sequence[str] | str]("until", Survives.ATTEMPT)
GOAL = Option[str]("goal", Survives.ATTEMPT)
PROTECT = Option[Sequence[str] | str]("protect", Survives.ATTEMPT)
SCHEMA = Option[dict[str, Any]]("schema", Survives.ATTEMPT)
# Services outlast the run. It is for a container that is judged, and then thrown away.
KEEP_SERVICES = Option[bool]("keep_services", Survives.CHILD)
DEFAULT_CHECK_SECONDS = 1800
_VARIABLES = {"TREADLE_MODEL": "model", "TREADLE_BASE_URL": "base_url"}


class Preparation(Value, frozen=True):
    """What a fleet run takes along of its submitter's trusted config."""

    setup: str = ""
    hosts: tuple[str, ...] = ()
    # A hash of the home and the checkout whose config it is.
    source: str = ""
    # What the run will lack, as the submitter was told.
    warning: str = ""
    # The commit that was submitted.
    start: str = ""


PREPARATION = Option[Preparation]("preparation", Survives.CHILD | Survives.ATTEMPT)


def apply_no_until(values: dict[str, Any]) -> dict[str, Any]:
    """Turns the `no_until` of a flag or a form into an empty `until`, which hides the config's."""
    given = dict(values)
    if given.pop("no_until", False):
        if given.get("until") is not None:
            raise UsageError("--until and --no-until contradict each other", "Give one of them.")
        given["until"] = []
    return given


def validate_options(values: Mapping[str, Any], source: str) -> Options:
    """Checks the options, and drops those that are None."""
    return checked({k: v for k, v in values.items() if v is not None}, Options, source)


def from_environment(env: Mapping[str, str]) -> Options:
    values = {option: env.get(name, "").strip() or None for name, option in _VARIABLES.items()}
    return validate_options(values, "the environment")


def options_of(settings: RunSettings) -> Options:
    """Returns the options that would give these settings. It is the inverse of `settings_from`."""
    grant, limits = settings.grant, settings.grant.limits
    values: dict[str, Any] = settings.options | {
        # A session that was imported with no model configured has none yet.
        "model": settings.model or None,
        "base_url": settings.base_url,
        "think": settings.think,
        "tier": settings.tier,
        "context_window": settings.context_window,
        "fallbacks": settings.fallbacks or None,
        "mode": grant.widest,
        "plan": bool(grant.after_plan) or PLAN.get(settings) or None,
        "tools": grant.tools,
        "never_ask": grant.never_ask or None,
        "max_steps": limits.steps,
        "max_tokens": limits.tokens,
        "max_cost": limits.cost_usd or (NO_CAP if limits.uncapped else None),
        "timeout": limits.seconds,
    }
    return cast(Options, {name: value for name, value in values.items() if value is not None})


def carried_over(settings: RunSettings, event: Survives = Survives.NEXT_RUN) -> Options:
    """Returns the options that a later run, or a new session, takes from these settings."""
    return cast(Options, surviving(options_of(settings), event))


def merged(*layers: Options) -> Options:
    """Merges options, later over earlier. A URL, window or tier stays with its own model."""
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
    if encoding := options.get("encoding"):
        try:
            encodings.checked(encoding)
        except encodings.BadEncoding as error:
            raise UsageError(error.message) from None
    if options.get("until"):
        # The runs of older logs had no preflight, and must not begin one when they are resumed.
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
            never_ask=bool(options.get("never_ask")),
        ),
        options={name: value for name, value in options.items() if name not in FIELDS},
    )


def has_goals(settings: RunSettings) -> bool:
    """Whether the run's work is verified before it completes."""
    return any(option.get(settings) for option in (UNTIL, GOAL, PROTECT))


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


def seconds_in(duration: float | str, where: str = "") -> float:
    """Reads a number of seconds, or a duration such as "1h 30m". An error begins with `where`."""
    text = f"{duration:f}" if isinstance(duration, int | float) else duration.strip().lower()
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _DURATION.findall(text))
    if _DURATION.sub("", text) or seconds <= 0:
        hint = "Write it as 90s, 15m, 2h or 1d."
        raise UsageError(f"{where}{duration!r} is not a duration", hint)
    return seconds


def with_model(settings: RunSettings, model: str) -> RunSettings:
    """Changes the model. The URL and tier go with the provider, the window with the model."""
    if model == settings.model:
        return settings
    if provider_of(model) != provider_of(settings.model):
        settings = replace(settings, base_url=None, tier=None)
    return replace(settings, model=model, context_window=None)
