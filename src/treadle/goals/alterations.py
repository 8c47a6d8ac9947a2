"""Notices a change to what defines the checks, in a run that protects nothing.

Honest work changes a Makefile too, so nothing is refused. But such a pass is not of the check that
the user knows, and says so.
"""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from treadle.core.content import Value
from treadle.core.keys import Note
from treadle.core.text import path_text
from treadle.goals import definitions, testing_settings
from treadle.goals.scope import Ignored
from treadle.runtime.session import Session
from treadle.workspace.worktrees.worktree import copy_around


class Definitions(Value, frozen=True):
    # As for a baseline, the run's budget.
    run: str
    # By path from the directory, each with the only tables that count.
    tables: dict[str, tuple[str, ...]]
    digests: dict[str, tuple[str, ...]]


DEFINITIONS = Note[Definitions]("goal.definitions")


def survey(directory: Path, commands: Iterable[str], run: str = "") -> Definitions:
    ignored = Ignored(directory)
    tables = {
        path_text(os.path.relpath(path, directory)): tuple(sorted(names))
        for path, names in definitions.find(directory, commands, ignored).items()
        # It is generated, as by the checks themselves.
        if path not in ignored
    }
    return Definitions(run, tables, digests_of(directory, tables))


def altered(directory: Path, before: Definitions) -> tuple[str, ...]:
    now = digests_of(directory, before.tables)
    return tuple(sorted({name for name, _ in before.digests.items() ^ now.items()}))


def digests_of(directory: Path, tables: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    settings = testing_settings.settings_in(directory)
    found: dict[str, tuple[str, ...]] = {
        os.path.relpath(path, directory): (state.digest,) for path, state in settings.items()
    }
    for name, own in tables.items():
        if state := testing_settings.tables_in(directory / name, own):
            found[name] = (*found.get(name, ()), state.digest)
    return found


async def record(session: Session, commands: Iterable[str]) -> None:
    """Commits how the run finds the definitions, unless it has."""
    run, known = session.state.settings.budget, DEFINITIONS.get(session.state)
    if not (known and known.run == run):
        own = list(map(copy_around(session.runtime.home, session.cwd).translate, commands))
        found = await asyncio.to_thread(survey, session.cwd, own, run)
        await session.commit(DEFINITIONS.event(found))


async def by_the_run(session: Session) -> tuple[str, ...]:
    known = DEFINITIONS.get(session.state)
    if not (known and known.run == session.state.settings.budget):
        return ()
    return await asyncio.to_thread(altered, session.cwd, known)
