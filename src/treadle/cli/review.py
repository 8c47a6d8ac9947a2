"""`review`."""

from typing import Any, Final, Literal

import click

from treadle.cli.common import choice, print_json, with_runtime
from treadle.cli.foreground import Foreground, see_off
from treadle.cli.options import (
    detach_flag,
    flags,
    json_lines_flag,
    options_from,
    run_flags,
)
from treadle.client.session import resume_run, run_of
from treadle.core.text import plain
from treadle.review import Severity, operations
from treadle.review.findings import SEVERITIES
from treadle.review.operations import Review, Target
from treadle.runtime.runtime import Runtime

# No run ends with it, so CI can tell a change with faults from a review that did not finish.
FINDINGS_EXIT_CODE = 5
NEVER: Final = "never"

target_flags = flags(
    click.argument("session", required=False),
    click.option("--base", metavar="REF", help="Review the commits since HEAD parted from REF."),
    click.option("--commit", metavar="SHA", help="Review one commit."),
)


@click.command()
@target_flags
@click.option(
    "--fail-on",
    type=choice([*SEVERITIES, NEVER]),
    default="high",
    help=f"Exit {FINDINGS_EXIT_CODE} on a finding this grave, or graver (default high).",
)
@click.option("--session", "name", metavar="NAME", help="Give the review's session this name.")
@click.option("-C", "directory", metavar="DIR", help="Work in this directory.")
@run_flags
@detach_flag
@json_lines_flag
@with_runtime
async def review(
    runtime: Runtime,
    session: str | None,
    base: str | None,
    commit: str | None,
    fail_on: Severity | Literal["never"],
    name: str | None,
    directory: str | None,
    detach: bool,
    as_json: bool,
    **values: Any,
) -> int:
    """Have a read-only reviewer examine the uncommitted changes, or the work of SESSION.

    It runs the tests in a copy, and follows REVIEW.md. A SESSION that is a review is carried on.
    """
    target, options = Target(session, base, commit), options_from(values)
    foreground = Foreground(runtime, as_json)
    if not (id := await operations.earlier_review(runtime, target)):
        caller = foreground.caller
        started = await operations.start(runtime, target, name, directory, options, caller)
        if isinstance(started, Review):
            _print(started, as_json)
            return 0
        run = run_of(started)
    elif not detach:
        run = await resume_run(runtime, id, options, foreground.caller)
    if detach:
        from treadle.daemon import client

        handed = await client.hand_over(runtime, id or run.session.id)
        return await see_off(runtime, handed, as_json, resumed=True)
    result, progress = await foreground.follow(run)
    found = await operations.describe_review(runtime, result.session)
    _print(found, as_json)
    if not as_json:
        progress.closing(result)
    if result.status == "completed" and fail_on != NEVER and found.has_findings(fail_on):
        return FINDINGS_EXIT_CODE
    return foreground.exit_code(result)


def _print(found: Review, as_json: bool) -> None:
    if as_json:
        print_json(found)
    elif found.status == "completed":
        print(plain(found.text), flush=True)
