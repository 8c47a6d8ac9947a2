"""What a loop is. The store holds these, so a field is never removed or renamed."""

import os
import re
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import StoreError, ToolError, UsageError
from treadle.core.grant import Ceiling, Names, Rules
from treadle.loops import FiringContext, schedule
from treadle.loops.schedule import At, Cron, Every
from treadle.loops.tables import LoopRow
from treadle.settings.options import Dollars, Preparation, seconds_in
from treadle.workspace.globs import Glob

MAX_NAME_CHARS = 48
NAME = re.compile(rf"[a-z0-9_][a-z0-9._-]{{0,{MAX_NAME_CHARS - 1}}}")
MAX_PROMPT_CHARS = 200_000
MAX_COMMAND_CHARS = 20_000
# A recipe's fixed commands run this module. Stored loops hold its name.
RECIPE_MODULE = "treadle.loops.recipes"
# What `shlex.quote` writes.
_WORD = r"""(?:[^\s'"]|'[^']*'|"'")++"""
_RECIPE_PYTHON = re.compile(rf"\A(cd {_WORD} && )?{_WORD}(?= -P -m {RECIPE_MODULE} )")
# The label of a loop that follows its session's pull request. Its value is the URL.
FOLLOWS = "follows"
# The label of a fleet loop's `Preparation`, as JSON, for a daemon in another home.
PREPARED = "preparation"
FORGE_VARIABLES = ["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]


class FileWatch(Value, frozen=True, tag="watch"):
    globs: tuple[str, ...]

    def __str__(self) -> str:
        return f"when {', '.join(self.globs)} changes"


class Webhook(Value, frozen=True, tag="webhook"):
    secret: str = msgspec.field(default_factory=lambda: os.urandom(24).hex())

    def __str__(self) -> str:
        return "on a webhook"


class McpWatch(Value, frozen=True, tag="mcp"):
    server: str
    # With none, any notification counts but logs, progress and changes to the server's lists.
    resources: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"when {self.server} notifies"


Trigger = Every | Cron | At | FileWatch | Webhook | McpWatch
TRIGGER_KINDS = ("every", "cron", "at", "watch", "webhook", "mcp")


class Loop(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    prompt: str
    cwd: str
    trigger: Trigger
    # A run's options, by the names of `Options`.
    options: dict[str, Any] = {}
    # The user's own commands, before the run and after it. They have no sandbox, and nothing but
    # the providers' keys is withheld from them. Each reads JSON on its standard input.
    when: str | None = None
    afterwards: str | None = None
    # A condition in plain language, which a model examines.
    condition: str | None = None
    verify: bool = False
    # Each run is a team's task.
    team: bool = False
    # None queues webhooks and notifications, which each say something new, and skips the rest.
    overlap: Literal["skip", "queue"] | None = None
    # An existing conversation to run in, in place of a new session each time.
    session: str | None = None
    daily_cost: Dollars | None = None
    # The run has no network, and its commands do not get the variables that fit these patterns.
    offline: bool = False
    withheld: tuple[str, ...] = ()
    # Deny rules on top of the config's.
    deny: tuple[str, ...] = ()
    # The ref that a run's worktree starts from. `when` may move it.
    start: str = "HEAD"
    # Whoever made the loop, such as a recipe, may keep data of its own here.
    labels: dict[str, str] = {}
    # The only skills and MCP servers that its runs have. None is all of them.
    skills: Names = None
    mcp_servers: Names = None

    @property
    def preparation(self) -> Preparation | None:
        text = self.labels.get(PREPARED)
        return msgspec.json.decode(text, type=Preparation) if text else None

    def with_preparation(self, given: Preparation | None) -> "Loop":
        labels = {name: text for name, text in self.labels.items() if name != PREPARED}
        own = {PREPARED: msgspec.json.encode(given).decode()} if given else {}
        return replace(self, labels=labels | own)

    @property
    def ceiling(self) -> Ceiling:
        return Ceiling(
            offline=self.offline,
            withheld=self.withheld,
            lasting_deny=self.deny,
            skills=self.skills,
            mcp_servers=self.mcp_servers,
        )

    @property
    def restrictions(self) -> dict[str, object]:
        """Those of the fields behind `ceiling` that are set. An empty list of names allows none."""
        denied = {"offline": self.offline, "withheld": self.withheld, "deny": self.deny}
        allowed = {"skills": self.skills, "mcp_servers": self.mcp_servers}
        lists = {name: names or "none" for name, names in allowed.items() if names is not None}
        return {name: value for name, value in denied.items() if value} | lists

    @property
    def queues(self) -> bool:
        usual = "queue" if isinstance(self.trigger, Webhook | McpWatch) else "skip"
        return (self.overlap or usual) == "queue"


def context_of(loop: Loop, firing: str) -> FiringContext:
    return FiringContext(loop.name, firing, loop.condition, loop.verify, loop.afterwards)


def publishes(firing: FiringContext) -> bool:
    """Whether a run's last command is a recipe's, which holds the forge's credentials."""
    return f" -P -m {RECIPE_MODULE} finish " in (firing.afterwards or "")


def acts(firing: FiringContext) -> bool:
    """Whether a run is a recipe's at the level `act`, which may use the forge itself."""
    return publishes(firing) and '"level":"act"' in (firing.afterwards or "")


def with_this_python(command: str) -> str:
    """Points a recipe's fixed command at the Python that Treadle runs on now.

    It was stored with the Python of that day, and Treadle may have been installed anew since.
    """
    return _RECIPE_PYTHON.sub(lambda found: (found[1] or "") + shlex.quote(sys.executable), command)


def trigger_from(
    env: Mapping[str, str],
    before: Trigger | None = None,
    *,
    tz: str | None = None,
    resource: Sequence[str] = (),
    **kinds: Any,
) -> Trigger:
    """Makes the trigger that the flags of `loop add` describe. `kinds` are among `TRIGGER_KINDS`.

    What they leave out stays as it was `before`.
    """
    chosen = {kind: value for kind, value in kinds.items() if value}
    if tz and not chosen and isinstance(before, Cron):
        chosen = {"cron": before.expression}
    if tz and not chosen.keys() & {"cron", "at"}:
        raise UsageError("--tz goes with --cron or --at")
    if resource and "mcp" not in chosen:
        raise UsageError("--resource goes with --mcp")
    if before and not chosen:
        return before
    match list(chosen.items()):
        case [("every", duration)]:
            return Every(seconds_in(duration))
        case [("cron", expression)]:
            kept = before.tz if isinstance(before, Cron) else None
            return Cron(expression, schedule.zone_named(tz or kept or schedule.local_zone(env)).key)
        case [("at", text)]:
            return At(schedule.parse_time(text, tz, time.time()))
        case [("watch", globs)]:
            return FileWatch(globs)
        case [("webhook", _)]:
            return Webhook()
        case [("mcp", server)]:
            return McpWatch(server, tuple(resource))
    raise UsageError("a loop needs one trigger", f"Give one of --{', --'.join(TRIGGER_KINDS)}.")


def is_cron(times: str) -> bool:
    """Tells a cron expression from a duration, for a front end that has one field for both."""
    text = times.strip().lower().removeprefix("every ")
    return text.startswith("@") or "*" in text or len(text.split()) >= schedule.CRON_FIELDS


def parse_trigger(
    text: str, env: Mapping[str, str], before: Trigger | None = None, tz: str | None = None
) -> Trigger:
    """Reads a duration, or a cron expression whose zone is `tz`."""
    text = text.strip().lower().removeprefix("every ")
    if not (text or before):
        raise UsageError("a loop needs its times", "Give a duration or a cron expression.")
    if is_cron(text):
        return trigger_from(env, before, cron=text, tz=tz)
    return trigger_from(env, before, every=text)


def session_name(loop: str, firing: str) -> str:
    """Returns the name of a firing's own session."""
    return f"{loop}-{firing[:8]}"


def checked(loop: Loop) -> Loop:
    """Returns the loop with its name in lower case, or raises `UsageError` if it makes no sense."""
    try:
        loop = msgspec.json.decode(msgspec.json.encode(loop), type=Loop)
        Rules(deny=loop.deny)
    except (msgspec.ValidationError, ValueError) as error:
        raise UsageError(f"cannot use this loop: {error}") from None
    if not NAME.fullmatch(name := loop.name.strip().lower()):
        hint = f"Use up to {MAX_NAME_CHARS} letters, digits, dots, - and _."
        raise UsageError(f"{loop.name[:80]!r} cannot name a loop", hint)
    _check_text("prompt", loop.prompt, MAX_PROMPT_CHARS)
    for field in ("when", "afterwards", "condition"):
        if (text := getattr(loop, field)) is not None:
            _check_text(f"`{field}`", text, MAX_COMMAND_CHARS)
    if loop.team and (loop.session or loop.verify):
        hint = "Each task is a new session, and reports no findings to verify."
        raise UsageError("--team goes with neither --session nor --verify", hint)
    if acts(context_of(loop, "")) and _asks_for_attempts(loop.options):
        hint = "Each attempt would act on the forge. Use the level propose, or leave it out."
        raise UsageError("--attempts does not go with a recipe at the level act", hint)
    _check_trigger(loop.trigger)
    return replace(loop, name=name)


def _asks_for_attempts(options: Mapping[str, Any]) -> bool:
    return (options.get("attempts") or len(options.get("attempt_models") or ())) not in (0, 1)


def _check_text(what: str, text: str, most: int) -> None:
    if not text.strip() or "\0" in text or len(text) > most:
        raise UsageError(f"the loop's {what} has to be 1 to {most:,} characters, with no NUL")


def _check_trigger(trigger: Trigger) -> None:
    match trigger:
        case Every() | Cron() | At():
            schedule.check(trigger)
        case FileWatch(globs):
            if not (globs and all(map(str.strip, globs))):
                raise UsageError("there is no glob to watch", "Give one such as 'src/**/*.py'.")
            for glob in globs:
                if glob.startswith(("/", "~", "..")):
                    raise UsageError(f"{glob!r} is not inside the loop's directory", "Use -C.")
                try:
                    Glob(glob)
                except ToolError as error:
                    raise UsageError(error.message) from None
        case Webhook(secret) if not secret.strip():
            raise UsageError("a webhook needs a secret")


def schedule_of(loop: Loop) -> schedule.Timed | None:
    return loop.trigger if isinstance(loop.trigger, Every | Cron | At) else None


def to_row(loop: Loop, now: float) -> LoopRow:
    timed = schedule_of(loop)
    return LoopRow(
        loop.name,
        due=schedule.following(timed, now) if timed else None,
        edited=now,
        listens=int(isinstance(loop.trigger, FileWatch | McpWatch)),
        daily_cost=loop.daily_cost,
        definition=msgspec.json.encode(loop),
    )


def decode_loop(row: LoopRow) -> Loop:
    try:
        loop = msgspec.json.decode(row.definition, type=Loop)
    except msgspec.DecodeError as error:
        hint = "Upgrade Treadle, or remove the loop and add it again."
        raise StoreError(f"the loop {row.name} cannot be read: {error}", hint) from None
    options = dict(loop.options)
    if isinstance(checks := options.get("until"), list):
        options["until"] = [*map(with_this_python, checks)]
    when, afterwards = (each and with_this_python(each) for each in (loop.when, loop.afterwards))
    return replace(loop, when=when, afterwards=afterwards, options=options)
