"""`init`: proposes a project's check, set-up and hosts, tries them, and writes its config."""

import asyncio
import sys
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import click

from treadle.cli.common import json_flag, on_signals, print_json, warn, with_runtime
from treadle.cli.progress import Progress
from treadle.cli.questions import ask_all, at_terminal
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.hosts import Host
from treadle.core.text import visible
from treadle.goals.preflight import PREFLIGHT_REPORT
from treadle.goals.setup import HINT
from treadle.onboarding import trial
from treadle.onboarding.proposal import SetupProposal, proposal_for, root_to_set_up
from treadle.runtime import questions
from treadle.runtime.runtime import Runtime
from treadle.sandbox.allowed_hosts import TOKENS
from treadle.sessions import steer
from treadle.sessions.validation import working_directory
from treadle.settings import config_edit
from treadle.settings.config import project_config
from treadle.worktrees.feature import BRANCH


class Tried(NamedTuple):
    # One of a check's outcomes before the first request, or "not run".
    outcome: str
    allowed: list[str]
    trouble: str


@click.command()
@click.argument("directory", metavar="[DIR]", default=".")
@click.option("--until", metavar="COMMAND", help="The check, in place of the proposed one.")
@click.option("--setup", metavar="COMMAND", help="The set-up, in place of the proposed one.")
@click.option("--host", "hosts", multiple=True, metavar="HOST", help="One more host. Repeatable.")
@click.option("-y", "--yes", is_flag=True, help="Allow the hosts and write, without asking.")
@json_flag
@with_runtime
async def init(
    runtime: Runtime,
    directory: str,
    until: str | None,
    setup: str | None,
    hosts: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> int:
    """Propose a check, a set-up and hosts for a project, try them, and write its config."""
    folder = working_directory(directory)
    root, asks = root_to_set_up(runtime.home, folder), at_terminal() and not (yes or as_json)
    proposal = proposal_for(root, folder, until, setup)
    _say(f"check:  {proposal.check}", f"set-up: {proposal.setup or 'none'}")
    # A project's own files open no host until the user agrees.
    theirs = [host for host in proposal.hosts if host not in hosts]
    if theirs:
        _say(f"hosts:  {', '.join(theirs)}")
    agreed = theirs and (yes or (asks and _confirm("Let commands reach these hosts?")))
    proposal = proposal._replace(hosts=(*map(_host, hosts), *(theirs if agreed else ())))

    tried = await _try(runtime, root, proposal, asks=asks, yes=yes)
    proposal = proposal._replace(hosts=tuple(dict.fromkeys([*proposal.hosts, *tried.allowed])))
    path, written, trusted = project_config(root), False, False
    if tried.outcome in ("not run", "cannot run"):
        _say(tried.trouble, "Nothing was written. Try another check or set-up: --until, --setup.")
    else:
        text = config_edit.project_config_with(root, *proposal)
        _say("", *text.splitlines(), "")
        if written := yes or (asks and _confirm(f"Write this to {path}?")):
            trusted = config_edit.write_project_config(runtime.home, root, text)
            _say(f"Wrote {path}. Every run now has that check, so start them in {root}.")
        else:
            _say("Nothing was written." + ("" if asks else " --yes writes it."))
    if written and not trusted:
        warn("the project has other settings, so none takes effect until `treadle trust`")
    if as_json:
        facts = {"outcome": tried.outcome, "written": written, "trusted": trusted}
        print_json({"config": str(path), **proposal._asdict(), **facts})
    return int(not written)


def _host(text: str) -> str:
    try:
        return str(Host.parse(text))
    except ValueError as error:
        raise UsageError(str(error)) from None


async def _try(
    runtime: Runtime, root: Path, proposal: SetupProposal, *, asks: bool, yes: bool
) -> Tried:
    driver = await trial.start(runtime, root, proposal)
    id, outcome = driver.session.id, "not run"
    progress = Progress(sys.stderr, id)
    wanted: list[str] = []
    allowed: list[str] = []
    stopping: list[asyncio.Future[object]] = []
    on_signals(lambda _: stopping.append(runtime.spawn(steer.stop(runtime, id))))
    async with aclosing(runtime.follow(id, 0, driver.task)) as records:
        async for record in records:
            match event := record.event:
                case ev.Question():
                    wanted = [host for host in questions.hosts_in(event) if host != TOKENS]
                    if not (asks and await ask_all(runtime, id, progress)):
                        progress.question(event)
                        grants = yes and wanted == questions.hosts_in(event)
                        answer = questions.ALLOW if grants else questions.DENY
                        await steer.answer(runtime, id, answer, event.id)
                case ev.Answered(answer=questions.ALLOW | questions.ALWAYS):
                    allowed += wanted
                case ev.Noted() if event.topic == PREFLIGHT_REPORT.name:
                    report = PREFLIGHT_REPORT.decode(event.value)
                    assert report
                    outcome = report.checks[0].outcome
            if not isinstance(event, ev.Message) and getattr(event, "topic", "") != BRANCH.name:
                progress.draw(record)
    await asyncio.gather(driver.left(), *stopping)
    result = driver.result()
    await trial.delete(runtime, id)
    if stopping:
        raise click.Abort
    return Tried(outcome, allowed, result.text.removesuffix(f"\n  {HINT}"))


def _say(*lines: str) -> None:
    click.echo(visible("\n".join(lines)), err=True)


def _confirm(question: str) -> bool:
    return click.confirm(visible(question), err=True)
