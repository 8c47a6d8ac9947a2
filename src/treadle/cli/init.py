"""`init`: proposes a project's check, set-up and hosts, tries them, and writes its config."""

import asyncio
import sys
from pathlib import Path

import click

from treadle.cli.common import json_flag, on_signals, print_json, tell, warn, with_runtime
from treadle.cli.progress import Progress
from treadle.cli.questions import ask_all, at_terminal
from treadle.client.session import Session
from treadle.core.errors import UsageError
from treadle.core.events import Question
from treadle.core.hosts import Host
from treadle.core.text import visible
from treadle.onboarding import trial
from treadle.onboarding.proposal import SetupProposal, proposal_for, root_to_set_up
from treadle.runtime.questions import ALLOW, DENY
from treadle.runtime.runtime import Runtime
from treadle.sessions.validation import working_directory
from treadle.settings import config_edit
from treadle.settings.config import project_config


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
    tell(f"check:  {proposal.check}", f"set-up: {proposal.setup or 'none'}")
    # A project's own files open no host until the user agrees.
    theirs = [host for host in proposal.hosts if host not in hosts]
    if theirs:
        tell(f"hosts:  {', '.join(theirs)}")
    agreed = theirs and (yes or (asks and _confirm("Let commands reach these hosts?")))
    proposal = proposal._replace(hosts=(*map(_host, hosts), *(theirs if agreed else ())))

    tried = await _try(runtime, root, proposal, asks=asks, yes=yes)
    proposal = proposal._replace(hosts=tuple(dict.fromkeys([*proposal.hosts, *tried.allowed])))
    path, written, trusted = project_config(root), False, False
    if tried.outcome in ("not run", "cannot run"):
        tell(tried.trouble, "Nothing was written. Try another check or set-up: --until, --setup.")
    else:
        text = config_edit.project_config_with(root, *proposal)
        tell("", *text.splitlines(), "")
        if written := yes or (asks and _confirm(f"Write this to {path}?")):
            trusted = config_edit.write_project_config(runtime.home, root, text)
            tell(f"Wrote {path}. Every run now has that check, so start them in {root}.")
        else:
            tell("Nothing was written." + ("" if asks else " --yes writes it."))
    if written and not trusted:
        warn("the project has other settings, so none takes effect until `treadle trust`")
    if as_json:
        state = {"outcome": tried.outcome, "written": written, "trusted": trusted}
        print_json({"config": str(path), **proposal._asdict(), **state})
    return int(not written)


def _host(text: str) -> str:
    try:
        return str(Host.parse(text))
    except ValueError as error:
        raise UsageError(str(error)) from None


async def _try(
    runtime: Runtime, root: Path, proposal: SetupProposal, *, asks: bool, yes: bool
) -> trial.TrialResult:
    driver = await trial.start(runtime, root, proposal)
    session = Session(runtime, driver.session.id)
    progress = Progress(sys.stderr, session.id)

    async def settle(question: Question) -> None:
        if not (asks and await ask_all(runtime, session.id, progress)):
            progress.question(question)
            answer = ALLOW if yes and not trial.asks_for_tokens(question) else DENY
            await session.answer(answer, question=question.id)

    stopping: list[asyncio.Future[object]] = []
    on_signals(lambda _: stopping.append(runtime.spawn(session.stop())))
    tried = await trial.follow(runtime, driver, progress.draw, settle)
    await asyncio.gather(*stopping)
    await trial.delete(runtime, session.id)
    if stopping:
        raise click.Abort
    return tried


def _confirm(question: str) -> bool:
    return click.confirm(visible(question), err=True)
