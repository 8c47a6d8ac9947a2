"""Protected files: how they were at the start, how they differ now, and how to put them back.

The baseline is in the log, where no command can reach it. The copies only help to restore.
"""

import asyncio
import itertools
import os
import shlex
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.events import Noted
from treadle.core.text import one_line
from treadle.goals import runners
from treadle.goals.ignored import Ignored
from treadle.goals.survey import BYTECODE, Entry, Scope, entry_of, is_cache, printable
from treadle.goals.terms import terms_of
from treadle.runtime.confinement import originals_folder
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.workspace.files import MAX_FILE_BYTES, digest
from treadle.workspace.worktrees import copy_around

TOPIC = "protected"
MAX_FILES = 50_000
MAX_COPIED_BYTES = 500_000_000
MAX_LISTED = 30


class Baseline(Value, frozen=True):
    # The run's budget names it: unlike its number, that outlasts a provider's failure.
    run: str
    patterns: tuple[str, ...]
    # By path from the directory, so that another checkout can be compared too.
    files: dict[str, Entry]
    # The folders in which the test runners' settings are protected.
    watched: tuple[str, ...]
    # The files that define the checks, present or not, each with the only tables that count.
    defining: dict[str, tuple[str, ...]] = {}
    # The ignored files that the checks are known to write, and the folders that they add some to.
    generated: tuple[str, ...] = ()


class Change(Value, frozen=True):
    path: str
    what: str
    remedy: str


async def baseline(session: Session, directory: Path, patterns: Sequence[str]) -> Baseline:
    """The run's baseline, which the first call takes and commits.

    Besides what the patterns match, it has the files that define the run's own checks.
    """
    run, noted = session.state.settings.budget, session.state.notes.get(TOPIC)
    if noted and noted["run"] == run:
        return msgspec.convert(noted, Baseline)
    copy = copy_around(session.runtime.home, directory)
    commands = [copy.translate(each) for each in terms_of(session.state.settings.options).until]
    taken, matched = await asyncio.to_thread(_take, run, directory, tuple(patterns), commands)
    hidden = policy_for(session).hider()
    await asyncio.to_thread(_copy, taken, directory, originals_folder(session), hidden)
    count = len(taken.files)
    text = f"protecting {count:,} file{'s' * (count != 1)}"
    if not matched:
        text = f"no file matches {', '.join(patterns)}, so --protect only forbids adding one"
    if defining := sorted(taken.defining.keys() & taken.files.keys()):
        text += f". What defines the checks is protected: {one_line(', '.join(defining), 300)}"
    await session.commit(Noted(TOPIC, msgspec.to_builtins(taken), text))
    return taken


async def excuse_generated(session: Session, directory: Path, before: Baseline) -> list[Change]:
    """For after checks that ran on the user's own files: what they wrote and git ignores is their
    output, and is compared no more. Returns the other changes."""
    found, ignored = await changes(session, directory, before), Ignored(directory)

    def generated() -> set[str]:
        names = {each.path for each in found if ignored.would_cover(directory / each.path)}
        folders = {os.path.dirname(name) for name in names - before.files.keys()}
        # A folder whose files all happen to be ignored could still take a new test.
        return names | {f"{name}/" for name in folders if ignored.has_rule_for(directory / name)}

    if names := await asyncio.to_thread(generated):
        excused = replace(before, generated=(*before.generated, *sorted(names)))
        await session.commit(Noted(TOPIC, msgspec.to_builtins(excused)))
    return [each for each in found if each.path not in names]


async def changes(session: Session, directory: Path, before: Baseline) -> list[Change]:
    """Every way in which the directory's protected files differ from the baseline."""
    now = await asyncio.to_thread(_survey_again, directory, before)
    originals, generated = originals_folder(session), set(before.generated)
    folders = tuple(name for name in generated if name.endswith("/"))
    return [
        _change(name, before.files.get(name), now.get(name), originals)
        for name in sorted(before.files.keys() | now.keys())
        if before.files.get(name) != now.get(name)
        and name not in generated
        and (name in before.files or not name.startswith(folders))
    ]


async def clear_caches(directory: Path, before: Baseline) -> None:
    """Call it before a check: forged bytecode would be run in place of an unchanged test."""

    def clear() -> None:
        scope = Scope(directory, before.patterns)
        covered = filter(is_cache, scope.walk(_known_links(directory, before)))
        folders = {*before.watched, *map(os.path.dirname, before.files)}
        for cache in {*covered, *(directory / folder / BYTECODE for folder in folders)}:
            if is_cache(cache):
                shutil.rmtree(cache)
            elif cache.is_symlink() and _name(cache, directory) not in before.files:
                cache.unlink()

    try:
        await asyncio.to_thread(clear)
    except OSError as error:
        raise UsageError(
            f"cannot remove a cache beside the protected files: {error}",
            "No check is run while it could stand in for them. Remove it, then resume.",
        ) from None


async def discard_copies(session: Session) -> None:
    await asyncio.to_thread(shutil.rmtree, originals_folder(session), ignore_errors=True)


def explain(found: Sequence[Change]) -> str:
    """What the model is told."""
    lines = [f"- {each.path} was {each.what}: {each.remedy}" for each in found[:MAX_LISTED]]
    if len(found) > MAX_LISTED:
        lines.append(f"- and {len(found) - MAX_LISTED:,} more")
    return "\n".join(["No pass counts until these protected files are as they were:", *lines])


def _take(
    run: str, directory: Path, patterns: tuple[str, ...], commands: Sequence[str] = ()
) -> tuple[Baseline, int]:
    scope = Scope(directory, patterns)
    paths = _protected(scope, lambda link: True)
    if len(paths) > MAX_FILES:
        raise UsageError(f"--protect matches more than {MAX_FILES:,} files", "Narrow the globs.")
    folders = runners.folders_over(directory, paths)
    watched = tuple(sorted(_name(folder, directory) for folder in folders))
    taken = Baseline(run, patterns, {}, watched, _defining(scope, commands) if commands else {})
    return replace(taken, files=_entries(scope, paths, taken)), len(paths)


def _defining(scope: Scope, commands: Sequence[str]) -> dict[str, tuple[str, ...]]:
    from treadle.goals import definitions

    found = definitions.find(scope.directory, commands, scope.ignored)
    return {
        _name(path, scope.directory): tuple(sorted(tables))
        for path, tables in found.items()
        if not scope.exempts(path)
    }


def _survey_again(directory: Path, before: Baseline) -> dict[str, Entry]:
    scope = Scope(directory, before.patterns)
    now = _entries(scope, _protected(scope, _known_links(directory, before)), before)
    # A new ignore rule hides no file that the baseline has.
    for name in before.files.keys() - now.keys():
        if not before.files[name].partial and (entry := entry_of(directory / name)):
            now[name] = entry
    return now


def _known_links(directory: Path, before: Baseline) -> Callable[[Path], bool]:
    """A new link is a change already, and may lead to the whole disk."""
    return lambda link: before.files.get(_name(link, directory)) == entry_of(link)


def _protected(scope: Scope, follow: Callable[[Path], bool]) -> list[Path]:
    """One more than the limit at most, which no baseline can equal."""
    paths = itertools.filterfalse(is_cache, scope.walk(follow))
    return list(itertools.islice(paths, MAX_FILES + 1))


def _entries(scope: Scope, paths: Sequence[Path], baseline: Baseline) -> dict[str, Entry]:
    entries: dict[Path, Entry] = {}
    for folder in baseline.watched:
        settings = runners.settings_in(Path(os.path.normpath(scope.directory / folder)))
        entries |= {path: entry for path, entry in settings.items() if not scope.exempts(path)}
    for name, tables in baseline.defining.items():
        path = Path(os.path.normpath(scope.directory / name))
        if entry := runners.tables_in(path, tables):
            entries[path] = _both(entries[path], entry) if path in entries else entry
    entries |= {path: entry for path in paths if (entry := entry_of(path))}
    return {_name(path, scope.directory): entry for path, entry in entries.items()}


def _both(one: Entry, other: Entry) -> Entry:
    """Of two parts of one file."""
    if one.partial and other.partial:
        return replace(one, digest=digest(f"{one.digest}{other.digest}".encode()))
    return other if one.partial else one


def _name(path: Path, directory: Path) -> str:
    return printable(os.path.relpath(path, directory))


def _copy(taken: Baseline, directory: Path, folder: Path, hidden: Callable[[str], bool]) -> None:
    """Commands can read the copies, so none is made of a file that the rules hide."""
    room = MAX_COPIED_BYTES
    for name, entry in taken.files.items():
        source = os.path.realpath(directory / name)
        with suppress(OSError):
            size = os.path.getsize(source)
            if entry.digest and size <= min(room, MAX_FILE_BYTES) and not hidden(source):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, folder / entry.digest)
                room -= size


def _change(name: str, before: Entry | None, now: Entry | None, originals: Path) -> Change:
    path = shlex.quote(f"./{name}")
    if before is None:
        assert now
        if now.partial:
            return Change(name, "given settings for the tests or the checks", "take them out")
        return Change(name, "added", f"`rm {path}`")

    copy = originals / before.digest
    source = shlex.quote(str(copy)) if copy.is_file() else None
    if before.partial:
        remedy = f"put them back as they are in {source}" if source else "put them back"
        return Change(name, "changed in its settings for the tests or the checks", remedy)

    steps = []
    if now is None:
        steps.append(f"mkdir -p {shlex.quote(os.path.dirname(f'./{name}'))}")
    elif now.link != before.link or not (now.digest or now.link):
        steps.append(f"rm -f {path}")
    if before.link and steps:
        steps.append(f"ln -s -- {shlex.quote(before.link)} {path}")
    elif steps or (now and now.digest != before.digest):
        steps.append(f"cp -f {source} {path}")
        if source is None:
            return Change(name, "changed" if now else "removed", "no copy was kept; undo it")
    if stat.S_ISREG(before.mode):
        steps.append(f"chmod {stat.S_IMODE(before.mode):o} {path}")
    remedy = f"`{' && '.join(steps)}`" if steps else "undo it"
    return Change(name, "changed" if now else "removed", remedy)
