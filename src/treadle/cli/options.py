"""The flags that describe a run, and how their values become its options and its session."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from treadle.cli.common import choice
from treadle.client import queries
from treadle.core.errors import UsageError
from treadle.core.grant import DEFAULT_MAX_STEPS, UNATTENDED_COST_USD, Mode, Think, Tier
from treadle.runtime.runtime import Runtime
from treadle.settings.options import (
    DEFAULT_CHECK_SECONDS,
    MOST_ATTEMPTS,
    NO_CAP,
    Options,
    apply_no_until,
    merged,
    validate_options,
)
from treadle.settings.spec import Spec, read_schema, read_spec

F = TypeVar("F", bound=Callable[..., Any])


def flags(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Joins several options into one decorator, listed in this order."""
    return lambda command: functools.reduce(lambda so_far, add: add(so_far), options[::-1], command)


def capacity_flag(default: int) -> Callable[[F], F]:
    about = f"How many sessions work at once (default {default})."
    return click.option(
        "--capacity", type=click.IntRange(min=1), default=default, metavar="N", help=about
    )


def _comma_list(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


json_lines_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object a line, and last the result."
)
session_flags = flags(
    click.option("--session", metavar="NAME", help="Create this session, or continue it."),
    click.option(
        "-c", "--continue", "latest", is_flag=True, help="Continue this directory's latest session."
    ),
    click.option("-C", "directory", metavar="DIR", help="Work in this directory."),
)
limit_flags = flags(
    click.option(
        "--max-steps",
        type=click.IntRange(min=1),
        metavar="N",
        help=f"Park after this many replies (default {DEFAULT_MAX_STEPS}).",
    ),
    click.option(
        "--max-cost",
        metavar="USD",
        help=f"Park before spending more than this, or `{NO_CAP}` "
        f"(default {UNATTENDED_COST_USD:g} when unattended).",
    ),
    click.option(
        "--max-tokens",
        type=click.IntRange(min=1),
        metavar="N",
        help="Park before input plus output passes this.",
    ),
    click.option("--timeout", metavar="DURATION", help="Park after this long, as in 90s or 2h."),
)

goal_flags = flags(
    click.option(
        "--until",
        multiple=True,
        metavar="COMMAND",
        help="Complete only once this command succeeds. Repeatable.",
    ),
    click.option("--no-until", is_flag=True, help="Run none of the config's or the spec's checks."),
    click.option(
        "--check-timeout",
        metavar="DURATION",
        help=f"Fail a check that takes longer (default {DEFAULT_CHECK_SECONDS // 60}m).",
    ),
    click.option(
        "--preflight/--no-preflight",
        default=None,
        help="Try the checks once before the first request (the default).",
    ),
    click.option("--goal", metavar="TEXT", help="Complete only once a judge finds this met."),
    click.option(
        "--protect",
        multiple=True,
        metavar="GLOB",
        help="Complete only with these files as they were. Repeatable.",
    ),
    click.option(
        "--schema",
        metavar="FILE",
        callback=lambda context, flag, name: None if name is None else read_schema(Path(name)),
        help="Answer in JSON that fits this JSON Schema.",
    ),
)
attempt_flags = flags(
    click.option(
        "--attempts",
        type=click.IntRange(1, MOST_ATTEMPTS),
        metavar="N",
        help="Try the task N times at once, and keep the best that passes.",
    ),
    click.option(
        "--attempt-model",
        "attempt_models",
        multiple=True,
        metavar="PROVIDER/NAME",
        help="A model for the attempts, which get them in turn. Repeatable.",
    ),
    click.option(
        "--first-pass/--no-first-pass",
        default=None,
        help="Keep the first attempt that passes, and stop the rest.",
    ),
)
detach_flag = click.option(
    "--detach", is_flag=True, help="Hand it to the daemon, which starts if need be, and return."
)
fleet_flags = flags(
    click.option("--fleet", is_flag=True, default=None, help="Queue it for the fleet's workers."),
    click.option("--remote", metavar="NAME|URL", help="What workers clone (default origin)."),
    click.option("--ref", metavar="REF", help="Where workers start (default: this commit)."),
    click.option("--fleet-queue", metavar="NAME", help="Which workers may take it."),
)
spec_flag = click.option(
    "--spec", metavar="FILE", help="Take the prompt and options from a TOML file. Flags beat it."
)

# Each is named after a key of `Options`.
run_flags = flags(
    click.option("-m", "--model", metavar="PROVIDER/NAME", help="Also TREADLE_MODEL."),
    click.option("--base-url", metavar="URL", help="Such as http://127.0.0.1:8080/v1."),
    click.option(
        "--fallback",
        "fallbacks",
        multiple=True,
        metavar="PROVIDER/NAME",
        help="A model that takes over after repeated faults. Repeatable.",
    ),
    click.option(
        "--mode", type=choice(get_args(Mode)), help="What runs without asking (default auto)."
    ),
    click.option(
        "--plan", is_flag=True, default=None, help="Stay read-only until you accept a plan."
    ),
    click.option(
        "--never-ask",
        is_flag=True,
        default=None,
        help="Deny whatever would need an approval, and go on.",
    ),
    click.option(
        "--wakeups/--no-wakeups",
        default=None,
        help="Let a job's ending wake the model (the default), or park and ask.",
    ),
    click.option(
        "--propose-lessons/--no-propose-lessons",
        default=None,
        help="Have a run that struggled propose a lesson to the inbox.",
    ),
    click.option(
        "--worktree", is_flag=True, default=None, help="Work on a branch, in a separate checkout."
    ),
    click.option("--role", metavar="NAME", help="Take a prompt and settings from a role's file."),
    click.option("--tools", metavar="NAMES", callback=_comma_list, help="Such as read,bash."),
    click.option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as cp1252."),
    click.option("--think", type=choice(get_args(Think)), help="How much the model reasons."),
    click.option("--tier", type=choice(get_args(Tier)), help="The provider's service tier."),
    click.option(
        "--context-window",
        type=click.IntRange(min=1),
        metavar="TOKENS",
        help="The model's window, where Treadle does not know it.",
    ),
    goal_flags,
    attempt_flags,
    limit_flags,
    fleet_flags,
)


start_flags = flags(session_flags, run_flags, detach_flag, json_lines_flag)


def options_from(values: dict[str, Any]) -> Options:
    """Gives the options that flags set. A repeatable flag that was left out is an empty tuple."""
    given = {name: value for name, value in values.items() if value != ()}
    return validate_options(apply_no_until(given), "the flags")


def spec_under(path: str | None, values: dict[str, Any]) -> Spec:
    """Reads the file that --spec names, if any, and lays the flags' options over its own."""
    spec = Spec(Options()) if path is None else read_spec(Path(path))
    return spec._replace(options=merged(spec.options, options_from(values)))


async def chosen_session(
    runtime: Runtime, name: str | None, latest: bool, directory: str | None
) -> str | None:
    if name is not None and latest:
        raise UsageError("--session and --continue both name a session", "Give one of them.")
    return await queries.latest(runtime, directory or ".") if latest else name
