"""A run's baseline of its protected files: taking it, and keeping it true as checks run.

The baseline is in the log, where no command can reach it. The copies only help to restore.
"""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.clones import on_fleet
from treadle.core.keys import Note
from treadle.core.text import counted, one_line
from treadle.goals.protected_files import (
    Baseline,
    Difference,
    clear_caches,
    compare,
    copy_originals,
    differences,
    differing_names,
    put_back,
    survey_again,
    take_baseline,
)
from treadle.goals.scope import FileState, Ignored, joined
from treadle.goals.terms import terms_of
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.sandbox.confinement import originals_folder
from treadle.workspace.git import Git
from treadle.workspace.worktrees.worktree import Worktree

BASELINE = Note[Baseline]("protected")


async def baseline(session: Session) -> Baseline:
    """Returns the run's baseline, which the first call takes and commits.

    Besides what `--protect` matches, it has the files that define the run's own checks.
    """
    run, directory = session.state.settings.budget, session.cwd
    worktree = Worktree.around(session.runtime.home, directory)
    copy = worktree.copy if worktree else None
    if (known := BASELINE.get(session.state)) and known.run == run:
        if on_fleet(session):
            known = await _in_this_clone(session, known)
        if worktree and copy and not known.has_brought:
            brought = {worktree.path / name for name in copy.brought}
            return await _with_brought(session, known, brought)
        return known
    terms = terms_of(session.state.settings)
    commands = [copy.translate(each) if copy else each for each in terms.until]
    taken, matched = await asyncio.to_thread(take_baseline, run, directory, terms.protect, commands)
    taken = replace(taken, has_brought=copy is not None)
    if on_fleet(session):
        from treadle.goals.protection_moves import clone_of

        head = await asyncio.to_thread(Git(directory).commit_id, "HEAD")
        taken = replace(taken, clone=clone_of(session), commit=head or "")
    await _keep_copies(session, taken.files)
    text = f"protecting {counted(len(taken.files), 'file')}"
    if not matched:
        globs = ", ".join(terms.protect)
        text = f"no file matches {globs}, so --protect only forbids adding one"
    if defining := sorted(taken.defining.keys() & taken.files.keys()):
        text += f". What defines the checks is protected: {one_line(', '.join(defining), 300)}"
    await session.commit(BASELINE.event(taken, text))
    return taken


def for_another_worktree(before: Baseline) -> Baseline:
    """Returns the baseline without its ignored files, which `baseline` then takes from the copies.

    A copy differs from its original wherever that names its own folder.
    """
    ignored = set(before.ignored)
    files = {name: entry for name, entry in before.files.items() if name not in ignored}
    return replace(before, files=files, ignored=(), written={}, has_brought=False)


async def _in_this_clone(session: Session, before: Baseline) -> Baseline:
    """Carries a baseline over to the clone that its session has moved to, with the copies."""
    from treadle.goals import protection_moves as moves

    if not moves.has_moved(session, before.clone):
        return before
    directory, moved = session.cwd, for_another_worktree(before)
    now = await asyncio.to_thread(survey_again, directory, moved)
    files = moves.as_checked_out(moved.files, now)
    same = {name: entry for name, entry in files.items() if now.get(name) == entry}
    await _keep_copies(session, same)
    if before.commit:
        changed = {name: files[name] for name in files.keys() - same.keys()}
        where = directory, originals_folder(session), policy_for(session).denied_path_filter()
        await asyncio.to_thread(moves.copy_from_git, changed, before.commit, *where)
    moved = replace(moved, files=files, clone=moves.clone_of(session))
    await session.commit(BASELINE.event(moved))
    return moved


async def _with_brought(session: Session, before: Baseline, brought: set[Path]) -> Baseline:
    """Adds what was copied to the worktree: it is the user's, even if it arrives this late."""
    directory = session.cwd
    now = await asyncio.to_thread(survey_again, directory, before)
    new = {joined(directory, name): name for name in now.keys() - before.files.keys()}
    arrived = {name: now[name] for path, name in new.items() if brought & {path, *path.parents}}
    return await _with_ignored(session, replace(before, has_brought=True), arrived)


async def _with_ignored(
    session: Session, before: Baseline, files: dict[str, FileState]
) -> Baseline:
    """Commits a baseline that has these ignored files too."""
    await _keep_copies(session, files)
    whole = replace(before, files=before.files | files, ignored=(*before.ignored, *files))
    await session.commit(BASELINE.event(whole))
    return whole


async def excuse_generated(session: Session, before: Baseline) -> list[Difference]:
    """Stops comparing the ignored files that the checks wrote, and returns the other changes.

    Call it after checks that ran on the user's own files. A file that defines a check stays
    protected, as they have left it.
    """
    directory = session.cwd
    now, ignored = await asyncio.to_thread(survey_again, directory, before), Ignored(directory)

    def generated() -> tuple[set[str], set[str]]:
        names = {
            name for name in differing_names(before, now) if ignored.would_cover(directory / name)
        }
        output = names - before.defining.keys()
        folders = {os.path.dirname(name) for name in output - before.files.keys()}
        # A folder whose files all happen to be ignored could still take a new test.
        output |= {f"{name}/" for name in folders if ignored.has_rule_for(directory / name)}
        return output, names - output

    output, remade = await asyncio.to_thread(generated)
    if output or remade:
        files = {name: entry for name, entry in before.files.items() if name not in remade}
        before = replace(before, files=files, generated=(*before.generated, *sorted(output)))
        made = {name: now[name] for name in remade & now.keys()}
        before = await _with_ignored(session, before, made)
    return compare(before, now, originals_folder(session))


async def before_checks(session: Session) -> None:
    """Takes away what earlier checks left, where the code under test could have planted a file."""
    directory, before = session.cwd, await baseline(session)
    await asyncio.to_thread(put_back, directory, before, originals_folder(session))
    await asyncio.to_thread(clear_caches, directory, before)
    seal = session.state.settings.grant.seal
    if seal and seal.patch_only and (worktree := Worktree.around(session.runtime.home, directory)):
        from treadle.sandbox.seal import remove_new_ignored

        kept = [joined(directory, name) for name in before.ignored]
        await asyncio.to_thread(remove_new_ignored, worktree, kept)


async def after_checks(session: Session, ended: int | None) -> list[Difference]:
    """Excuses the ignored files that checks wrote, while they stay so. Returns the other changes.

    The checks must have begun with no change. `ended` is in nanoseconds.
    """
    directory, before = session.cwd, await baseline(session)
    now = await asyncio.to_thread(survey_again, directory, before)
    ignored, from_the_start = Ignored(directory), set(before.ignored)

    def is_output(name: str) -> bool:
        with suppress(OSError):
            if ended and os.lstat(directory / name).st_ctime_ns > ended:
                return False
        if any(entry and entry.partial for entry in (before.files.get(name), now.get(name))):
            return False
        return name in from_the_start if name in before.files else directory / name in ignored

    names = await asyncio.to_thread(lambda: list(filter(is_output, differing_names(before, now))))
    if (written := {name: now.get(name) for name in names}) != before.written:
        before = replace(before, written=written)
        await session.commit(BASELINE.event(before))
    return compare(before, now, originals_folder(session))


async def current_changes(session: Session) -> list[Difference]:
    """Returns how the run's own protected files differ, if it protects any."""
    if not terms_of(session.state.settings).protect:
        return []
    return await changes(session, session.cwd, await baseline(session))


async def changes(session: Session, directory: Path, before: Baseline) -> list[Difference]:
    """Returns every way in which the directory's protected files differ from the baseline."""
    return await asyncio.to_thread(differences, directory, before, originals_folder(session))


async def discard_copies(session: Session) -> None:
    await asyncio.to_thread(shutil.rmtree, originals_folder(session), ignore_errors=True)


async def _keep_copies(session: Session, files: dict[str, FileState]) -> None:
    hidden = policy_for(session).denied_path_filter()
    await asyncio.to_thread(copy_originals, files, session.cwd, originals_folder(session), hidden)
