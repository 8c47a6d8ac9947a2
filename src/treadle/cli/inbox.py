"""`inbox` and `report`."""

import textwrap
from typing import Any

import click

from treadle.cli.common import group_or, json_flag, print_json, tell, warn, with_runtime
from treadle.cli.foreground import Foreground, report_handed_over
from treadle.cli.options import json_lines_flag, options_from, run_flags
from treadle.core.text import plain, visible
from treadle.inbox import items
from treadle.inbox.report import daemon_notice
from treadle.inbox.report import report as make_report
from treadle.loops.schedule import iso, parse_since
from treadle.runtime.questions import verdict_in
from treadle.runtime.runtime import Runtime


@group_or
@json_flag
@with_runtime
async def inbox(runtime: Runtime, as_json: bool) -> None:
    """List what waits for you in every project: questions first, then findings."""
    found = await items.items(runtime)
    if as_json:
        return print_json(found)
    for item in found:
        click.secho(visible(item.heading), bold=True)
        click.echo(textwrap.indent(plain(item.details), "  ") + "\n")
    if notice := await daemon_notice(runtime):
        warn(notice)
    verbs = dict.fromkeys(verb for item in found for verb in _verbs_for(item))
    return tell(f"treadle inbox {' | '.join(verbs)}" if found else "The inbox is empty.")


def _verbs_for(item: items.InboxItem) -> list[str]:
    if item.kind not in ("finding", "alert", "lesson"):
        return ["answer ID ANSWER"]
    fits = {"resume": item.resumable, "accept": item.kind == "lesson", "claim": item.loop}
    return [*(f"{verb} ID" for verb in fits if fits[verb]), "dismiss ID [REASON]"]


@inbox.command()
@click.argument("id")
@click.argument("instruction", default="")
@run_flags
@json_lines_flag
@with_runtime
async def claim(runtime: Runtime, id: str, instruction: str, as_json: bool, **values: Any) -> int:
    """Start a session that deals with a finding."""
    foreground = Foreground(runtime, as_json)
    driver = await items.claim(runtime, id, options_from(values), foreground.caller, instruction)
    if notice := items.offline_notice(driver):
        click.echo(notice, err=True)
    return await foreground.watch_new(driver)


@inbox.command()
@click.argument("id")
@with_runtime
async def resume(runtime: Runtime, id: str) -> int:
    """Carry on a run that has failed, unattended as it was."""
    row = await items.resume_failed(runtime, id)
    return await report_handed_over(runtime, row.id, "fleet" if row.fleet else "daemon", False)


@inbox.command()
@click.argument("id")
@with_runtime
async def accept(runtime: Runtime, id: str) -> None:
    """Save a lesson that a run has proposed. `/learn undo` takes it back."""
    tell(f"saved in {(await items.accept(runtime, id)).path}")


@inbox.command()
@click.argument("id")
@click.argument("reason", nargs=-1)
@with_runtime
async def dismiss(runtime: Runtime, id: str, reason: tuple[str, ...]) -> None:
    """Put a finding away until its evidence changes. The loop is told the REASON."""
    tell(f"dismissed {(await items.dismiss(runtime, id, ' '.join(reason))).id}")


@inbox.command()
@click.argument("id")
@click.argument("answer")
@with_runtime
async def answer(runtime: Runtime, id: str, answer: str) -> None:
    """Answer a question. The daemon, or `treadle resume`, then carries its session on."""
    asked = await items.answer(runtime, id, answer)
    said = verdict_in(answer, asked.question)
    tell(f"{said}: {asked.question.id} in session {asked.session}")


@click.command()
@click.option("--since", default="1d", metavar="WHEN", help="As in 12h, 18:00 or an ISO time.")
@json_flag
@with_runtime
async def report(runtime: Runtime, since: str, as_json: bool) -> None:
    """Show what happened while you were away (default: in the last day). No model is asked."""
    page = await make_report(runtime, parse_since(since))
    if as_json:
        return print_json(page)
    sections = page.sections()
    click.echo(f"Since {iso(page.since)}{'' if sections else ', nothing has happened.'}")
    for heading, lines in sections.items():
        click.secho(f"\n{heading}", bold=True)
        click.echo("\n".join(f"  {visible(line)}" for line in lines))
    if notice := await daemon_notice(runtime):
        warn(notice)
    return None
