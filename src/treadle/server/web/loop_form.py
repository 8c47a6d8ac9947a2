"""The fields of a loop's form and of a recipe's, and how their texts become a loop.

An edit changes only the fields that the user changed. The form brings a digest of each field as it
was shown, which also tells whether somebody else has changed that field since.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, cast, get_args

import msgspec
from msgspec.structs import replace

from treadle.core.errors import Settled, UsageError
from treadle.core.grant import DEFAULT_MAX_STEPS, UNATTENDED_COST_USD, Mode, Think, Tier
from treadle.loops import schedule
from treadle.loops.definition import (
    FileWatch,
    Loop,
    McpWatch,
    Trigger,
    Webhook,
    is_cron,
    parse_trigger,
    trigger_from,
)
from treadle.server.web.submit import absolute
from treadle.settings import options as opt
from treadle.settings.validation import checked
from treadle.util.files import digest

# What a browser sends: a text for each field, and true or false for a tick.
Values = dict[str, str | bool]


class Field(NamedTuple):
    # That of a field of `Loop`, or a key of `Options`.
    name: str
    label: str
    # "lines" is a list with an item on each line, and "names" one with commas. "either" is an
    # option that is on, off or as configured.
    kind: Literal["line", "text", "lines", "names", "json", "tick", "either", "choice"] = "line"
    hint: str = ""
    choices: tuple[str, ...] = ()


PROMPT = Field("prompt", "Prompt", "text")
MODEL = Field("model", "Model", hint="As configured")
DAILY_COST = Field("daily_cost", "Daily cap, in dollars", hint="None")
PRE_CHECK = Field(
    "when",
    "Pre-check",
    "text",
    "A command, such as ! make test. The loop runs only if it succeeds.",
)
FIRING_FIELDS = (
    Field(
        "condition", "Condition", "text", "Run only if a model finds this true. That costs money."
    ),
    Field(
        "afterwards", "Command afterwards", "text", "It gets the answer and the findings, as JSON."
    ),
    Field(
        "overlap",
        "While an earlier run is unfinished",
        "choice",
        "As suits the trigger",
        ("skip", "queue"),
    ),
    Field("session", "Run in this session", hint="A new one each time"),
    Field("verify", "Have a checker test each finding", "tick"),
    Field("team", "Give each run to a team", "tick"),
    Field("offline", "Give the run no network", "tick"),
)
OPTION_GROUPS = {
    "Checks": (
        Field("until", "Checks", "lines", "Commands that have to succeed, one on each line"),
        Field("no_until", "Run no check, not even the project's", "tick"),
        Field("goal", "Goal", "text", "What a judge has to find met"),
        Field("protect", "Protected files", "lines", "One glob on each line"),
        Field("schema", "Schema of the answer", "json", "A JSON Schema"),
        Field("check_timeout", "Time for a check", hint=f"{opt.DEFAULT_CHECK_SECONDS // 60}m"),
        Field("preflight", "Try the checks first", "either"),
    ),
    "Attempts": (
        Field("attempts", "Attempts at once", hint="1. More need a check or a goal"),
        Field("attempt_models", "Their models", "names", "PROVIDER/NAME, with commas"),
        Field("first_pass", "Keep the first that passes", "either"),
    ),
    "Limits of each run": (
        Field("max_cost", "Cost, in dollars", hint=f"{UNATTENDED_COST_USD:g}, or {opt.NO_CAP}"),
        Field("max_steps", "Steps", hint=str(DEFAULT_MAX_STEPS)),
        Field("max_tokens", "Tokens"),
        Field("timeout", "Time", hint="Such as 2h"),
    ),
    "Permissions": (
        Field("mode", "Mode", "choice", "As configured", get_args(Mode)),
        Field("worktree", "Work in a worktree", "either"),
        Field("never_ask", "Deny what would need an approval", "either"),
        Field("plan", "Ask me to accept a plan", "either"),
        Field("role", "Role"),
        Field("tools", "Tools", "names", "Such as read, bash"),
    ),
    "Behaviour": (
        Field("wakeups", "Let a job's ending wake the model", "either"),
        Field("propose_lessons", "Propose a lesson after a struggle", "either"),
        Field("encoding", "Encoding of text that is not UTF-8", hint="Such as cp1252"),
    ),
    "Provider": (
        Field("base_url", "Base URL"),
        Field("fallbacks", "Fallbacks", "names", "PROVIDER/NAME, with commas"),
        Field("think", "Reasoning", "choice", "As configured", get_args(Think)),
        Field("tier", "Service tier", "choice", "As configured", get_args(Tier)),
        Field("context_window", "Context window, in tokens"),
    ),
    "Fleet": (
        Field("fleet", "Run on the fleet", "either"),
        Field("remote", "Remote to clone", hint="origin"),
        Field("ref", "Ref to start from"),
        Field("fleet_queue", "Queue"),
    ),
}
OPTION_FIELDS = (MODEL, *(field for group in OPTION_GROUPS.values() for field in group))
OWN_FIELDS = (PROMPT, Field("cwd", "Folder"), DAILY_COST, PRE_CHECK, *FIRING_FIELDS)
TRIGGERS = {
    "times": "On a schedule",
    "at": "Once",
    "watch": "When files change",
    "webhook": "On a webhook",
    "mcp": "When an MCP server notifies",
}
# Together they make the trigger, so they count as one field.
TRIGGER_NAMES = ("trigger", "times", "tz", "at", "watch", "mcp", "resource", "new_secret")
NAMES = {*TRIGGER_NAMES, *(field.name for field in (*OWN_FIELDS, *OPTION_FIELDS))}


def refuse_unknown(values: Values, known: Iterable[str]) -> None:
    """Refuses a misspelt field, since it may have been meant to restrict."""
    if unknown := values.keys() - set(known):
        raise UsageError(f"the form has no field {min(unknown)[:80]!r}", "Load the page again.")


def text_of(values: Mapping[str, str | bool], name: str) -> str:
    """Returns a field's text, less what a browser may change in one that nobody has touched."""
    value = values.get(name, "")
    text = "yes" * value if isinstance(value, bool) else value
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def values_of(loop: Loop) -> Values:
    """Returns what a loop's form shows."""
    own = {field.name: _shown(field, getattr(loop, field.name)) for field in OWN_FIELDS}
    options = {field.name: _shown(field, loop.options.get(field.name)) for field in OPTION_FIELDS}
    options["no_until"] = "yes" if loop.options.get("until") in ([], ()) else ""
    return {**own, **options, **trigger_values(loop.trigger)}


def _shown(field: Field, value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "" if field.kind == "tick" else "no"
        case dict():
            return json.dumps(value, indent=2, ensure_ascii=False)
        case list() | tuple():
            return (", " if field.kind == "names" else "\n").join(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def trigger_values(trigger: Trigger) -> dict[str, str]:
    match trigger:
        case schedule.Every():
            return {"trigger": "times", "times": str(trigger).removeprefix("every ")}
        case schedule.Cron(expression, tz):
            return {"trigger": "times", "times": expression, "tz": tz}
        case schedule.At(at):
            return {"trigger": "at", "at": schedule.iso(at)}
        case FileWatch(globs):
            return {"trigger": "watch", "watch": "\n".join(globs)}
        case McpWatch(server, resources):
            return {"trigger": "mcp", "mcp": server, "resource": "\n".join(resources)}
        case Webhook():
            return {"trigger": "webhook"}


def digests(values: Values) -> dict[str, str]:
    """Returns a digest of each field, in which the trigger has only the parts that it uses."""
    texts = {field.name: text_of(values, field.name) for field in (*OWN_FIELDS, *OPTION_FIELDS)}
    kind = text_of(values, "trigger") or "times"
    parts = {
        "times": ("times", "tz") if is_cron(text_of(values, "times")) else ("times",),
        "mcp": ("mcp", "resource"),
        "webhook": ("new_secret",),
    }
    texts["trigger"] = ascii([kind, *(text_of(values, name) for name in parts.get(kind, [kind]))])
    return {name: digest(ascii(text), 8) for name, text in texts.items()}


def new_loop(values: Values, env: Mapping[str, str]) -> Loop:
    refuse_unknown(values, {*NAMES, "name"})
    bare = Loop(name=text_of(values, "name"), prompt="", cwd="", trigger=_trigger(values, env))
    return _with_fields(bare, values, NAMES)


def edited(loop: Loop, values: Values, seen: Mapping[str, str], env: Mapping[str, str]) -> Loop:
    """Returns the loop as it is now, with the fields that the user changed from what was `seen`."""
    refuse_unknown(values, NAMES)
    sent, now = digests(values), digests(values_of(loop))
    changed = {
        name for name in sent if name in values and sent[name] not in (seen.get(name), now[name])
    }
    if clashes := {name for name in changed if now[name] != seen.get(name)}:
        labels = {field.name: field.label for field in (*OWN_FIELDS, *OPTION_FIELDS)}
        named = ", ".join(f"“{labels.get(name, 'Fires')}”" for name in sorted(clashes))
        raise Settled(
            f"{named} of the loop {loop.name} was changed elsewhere since this page was opened",
            "Nothing was saved. Load the page again to compare: what you typed is kept.",
        )
    if "trigger" in changed:
        loop = replace(loop, trigger=_trigger(values, env))
    return _with_fields(loop, values, changed)


def _with_fields(loop: Loop, values: Values, names: set[str]) -> Loop:
    own = {field.name: _read(field, values) for field in OWN_FIELDS if field.name in names}
    if "prompt" in own:
        own["prompt"] = own["prompt"] or ""
    if "cwd" in own:
        in_session = own.get("session", loop.session)
        own["cwd"] = loop.cwd if in_session else absolute(own["cwd"] or "")
    if "daily_cost" in own:
        own["daily_cost"] = daily_cost_in(values)
    # Both fields set one option.
    names = names | {"until"} if "no_until" in names else names
    kept = {name: value for name, value in loop.options.items() if name not in names}
    given = options_in({name: value for name, value in values.items() if name in names})
    if "model" in names and "model" in loop.options:
        # An address, and the key that goes to it, stay with the model that they were given for.
        moved = opt.merged(cast(opt.Options, loop.options), {"model": given.get("model") or "/"})
        kept = {name: value for name, value in kept.items() if name in moved}
    return replace(loop, **own, options=kept | dict(given))


def options_in(values: Values) -> opt.Options:
    given = {field.name: _read(field, values) for field in OPTION_FIELDS}
    return opt.validate_options(opt.apply_no_until(given), "the form")


def daily_cost_in(values: Values) -> float | None:
    text = text_of(values, DAILY_COST.name).removeprefix("$")
    if text.lower() in ("", "0", opt.NO_CAP):
        return None
    try:
        return float(checked(text, cast(Any, opt.Dollars), "the form"))
    except UsageError:
        hint = "Write an amount such as 2.50, or leave it empty."
        raise UsageError(f"`{DAILY_COST.name}` cannot be {text[:80]!r}", hint) from None


def _read(field: Field, values: Values) -> Any:
    text = text_of(values, field.name)
    if field.kind == "tick":
        return bool(text)
    if not text:
        return None
    match field.kind:
        case "either":
            return {"yes": True, "no": False}.get(text, text)
        case "lines" | "names":
            return list(_items(text, "," if field.kind == "names" else "\n"))
        case "json":
            try:
                return msgspec.json.decode(text)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise UsageError(f"`{field.name}` is not valid JSON: {error}") from None
    return text


def _items(text: str, separator: str = "\n") -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(separator) if item.strip())


def _trigger(values: Values, env: Mapping[str, str]) -> Trigger:
    kind, tz = text_of(values, "trigger") or "times", text_of(values, "tz") or None
    text = text_of(values, kind)
    if kind not in TRIGGERS:
        raise UsageError(f"there is no trigger {kind[:80]!r}")
    if not text and kind != "webhook":
        raise UsageError(f"`{kind}` is empty", "A loop needs it to know when to fire.")
    match kind:
        case "times":
            return parse_trigger(text, env, tz=tz)
        case "at":
            return trigger_from(env, at=text, tz=tz)
        case "watch":
            return FileWatch(_items(text))
        case "mcp":
            return McpWatch(text, _items(text_of(values, "resource")))
    return Webhook()
