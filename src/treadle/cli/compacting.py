"""`compact`: shortens a session's context now."""

import click

from treadle.cli.common import json_flag, print_json, with_runtime
from treadle.runtime.runtime import Runtime
from treadle.sessions import compact as compacting

SAID = {
    "requested": "the session is running, and compacts before its next request",
    "unchanged": "not compacted: it would be no shorter",
}


@click.command()
@click.argument("session")
@click.argument("focus", default="")
@json_flag
@with_runtime
async def compact(runtime: Runtime, session: str, focus: str, as_json: bool) -> None:
    """Replace a session's older turns with a summary.

    FOCUS says what the summary must keep. The full log stays, and the model can search it.
    """
    done = await compacting.compact(runtime, session, focus)
    report: dict[str, object]
    if isinstance(done, str):
        report, said = {"status": done}, SAID[done]
    else:
        before, after = done.tokens_before, done.tokens_after
        report = {"status": "compacted", "tokens_before": before, "tokens_after": after}
        said = f"compacted: about {before:,} tokens to {after:,}"
    if as_json:
        print_json(report)
    else:
        click.echo(said, err=True)
