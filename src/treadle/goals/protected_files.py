"""Surveys protected files, compares them with a baseline, and says how to put them back.

It works on a directory, and knows no session.
"""

import itertools
import os
import shlex
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.text import path_text
from treadle.goals import testing_settings
from treadle.goals.scope import FileState, Scope, is_cache, joined, state_of
from treadle.jobs.network import package_settings
from treadle.util.files import digest
from treadle.workspace.disposable import BYTECODE
from treadle.workspace.files import MAX_FILE_BYTES

MAX_FILES = 50_000
MAX_COPIED_BYTES = 500_000_000
MAX_LISTED = 30
# A generated Makefile is put back as older than its sources, so that make generates it again.
LONG_AGO = datetime(2000, 1, 1)


class Baseline(Value, frozen=True):
    # The run's budget names it: unlike its number, that outlasts a provider's failure.
    run: str
    patterns: tuple[str, ...]
    # By path from the directory, so that another checkout can be compared too.
    files: dict[str, FileState]
    # The folders in which the test tools' settings are protected.
    watched: tuple[str, ...]
    # The files that define the checks, present or not, each with the only tables that count.
    defining: dict[str, tuple[str, ...]] = {}
    # The ignored files that the checks are known to write, and the folders that they add some to.
    generated: tuple[str, ...] = ()
    # Those of `files` that git ignored from the start.
    ignored: tuple[str, ...] = ()
    # Other ignored files, as the latest checks left them. They are put back before the next.
    written: dict[str, FileState | None] = {}
    # Whether it has the files that were copied to its worktree.
    has_brought: bool = False
    # On a fleet: the clone that it describes, and the commit at which it was taken.
    clone: str = ""
    commit: str = ""


class Difference(Value, frozen=True):
    path: str
    what: str
    remedy: str


def differences(directory: Path, before: Baseline, originals: Path) -> list[Difference]:
    """Returns how the directory differs now. The remedies name the copies in `originals`."""
    return compare(before, survey_again(directory, before), originals)


def compare(before: Baseline, now: dict[str, FileState], originals: Path) -> list[Difference]:
    """Describes what differs in a survey, except files that are as the latest checks left them."""
    remade = before.defining.keys() & before.ignored
    return [
        _change(name, before.files.get(name), now.get(name), originals, remade=name in remade)
        for name in differing_names(before, now)
        if name not in before.written or before.written[name] != now.get(name)
    ]


def differing_names(before: Baseline, now: dict[str, FileState]) -> list[str]:
    """Lists the files that differ in a survey, except those that the checks generate."""
    generated = set(before.generated)
    folders = tuple(name for name in generated if name.endswith("/"))
    return [
        name
        for name in sorted(before.files.keys() | now.keys())
        if before.files.get(name) != now.get(name)
        and name not in generated
        and (name in before.files or name in before.defining or not name.startswith(folders))
    ]


def put_back(directory: Path, before: Baseline, originals: Path) -> None:
    """Restores the files that checks wrote, unless one has changed since or has no copy."""
    for name, left in before.written.items():
        path, first = joined(directory.resolve(), name), before.files.get(name)
        # This runs outside the sandbox, and a command may have made a folder a link.
        if os.path.realpath(path.parent) != str(path.parent) or state_of(path) != left:
            continue
        with suppress(OSError):
            if first is None:
                path.unlink()
            elif not first.link and (copy := originals / first.digest).is_file():
                path.unlink(missing_ok=True)
                shutil.copyfile(copy, path)
                path.chmod(stat.S_IMODE(first.mode))
                if name in before.defining:
                    os.utime(path, (LONG_AGO.timestamp(),) * 2)


def clear_caches(directory: Path, before: Baseline) -> None:
    """Removes caches, since a check would run forged bytecode instead of an unchanged test."""
    try:
        scope = Scope(directory, before.patterns)
        covered = filter(is_cache, scope.walk(_known_links(directory, before)))
        folders = {*before.watched, *map(os.path.dirname, before.files)}
        for cache in {*covered, *(directory / folder / BYTECODE for folder in folders)}:
            if is_cache(cache):
                shutil.rmtree(cache)
            elif cache.is_symlink() and _name(cache, directory) not in before.files:
                cache.unlink()
    except OSError as error:
        raise UsageError(
            f"cannot remove a cache beside the protected files: {error}",
            "No check is run while it could stand in for them. Remove it, then resume.",
        ) from None


def explain(found: Sequence[Difference]) -> str:
    """Returns the changes and their remedies, as the model is told them."""
    lines = [f"- {each.path} was {each.what}: {each.remedy}" for each in found[:MAX_LISTED]]
    if len(found) > MAX_LISTED:
        lines.append(f"- and {len(found) - MAX_LISTED:,} more")
    return "\n".join(["No pass counts until these protected files are as they were:", *lines])


def take_baseline(
    run: str, directory: Path, patterns: tuple[str, ...], commands: Sequence[str] = ()
) -> tuple[Baseline, int]:
    """Surveys the protected files. Returns their baseline, and how many the patterns match."""
    scope = Scope(directory, patterns)
    paths = _protected(scope, lambda link: True)
    if len(paths) > MAX_FILES:
        raise UsageError(f"--protect matches more than {MAX_FILES:,} files", "Narrow the globs.")
    folders = testing_settings.folders_over(directory, paths)
    watched = tuple(sorted(_name(folder, directory) for folder in folders))
    taken = Baseline(run, patterns, {}, watched, _defining(scope, commands) if commands else {})
    files = _entries(scope, paths, taken)
    ignored = (name for name in files if joined(directory, name) in scope.ignored)
    return replace(taken, files=files, ignored=tuple(ignored)), len(paths)


def _defining(scope: Scope, commands: Sequence[str]) -> dict[str, tuple[str, ...]]:
    from treadle.goals import definitions

    found = definitions.find(scope.directory, commands, scope.ignored)
    return {
        _name(path, scope.directory): tuple(sorted(tables))
        for path, tables in found.items()
        if not scope.exempts(path)
    }


def survey_again(directory: Path, before: Baseline) -> dict[str, FileState]:
    """Returns the present state of all that the baseline protects."""
    scope = Scope(directory, before.patterns)
    now = _entries(scope, _protected(scope, _known_links(directory, before)), before)
    # A new ignore rule hides no file that the baseline has.
    for name in before.files.keys() - now.keys():
        if not before.files[name].partial and (entry := state_of(directory / name)):
            now[name] = entry
    return now


def _known_links(directory: Path, before: Baseline) -> Callable[[Path], bool]:
    """Says which links to follow. A new one is a change already, and may lead to the whole disk."""
    return lambda link: before.files.get(_name(link, directory)) == state_of(link)


def _protected(scope: Scope, follow: Callable[[Path], bool]) -> list[Path]:
    """Lists the protected files, up to one more than the limit, which no baseline can equal."""
    paths = itertools.filterfalse(is_cache, scope.walk(follow))
    return list(itertools.islice(paths, MAX_FILES + 1))


def _entries(scope: Scope, paths: Sequence[Path], baseline: Baseline) -> dict[str, FileState]:
    entries: dict[Path, FileState] = {}
    for folder in baseline.watched:
        settings = testing_settings.settings_in(joined(scope.directory, folder))
        entries |= {path: entry for path, entry in settings.items() if not scope.exempts(path)}
    for name, tables in baseline.defining.items():
        path = joined(scope.directory, name)
        if entry := testing_settings.tables_in(path, tables):
            entries[path] = _combined(entries[path], entry) if path in entries else entry
    entries |= {path: entry for path in paths if (entry := state_of(path))}
    return {_name(path, scope.directory): entry for path, entry in entries.items()}


def _combined(one: FileState, other: FileState) -> FileState:
    """Combines the states of two parts of one file."""
    if one.partial and other.partial:
        return replace(one, digest=digest(f"{one.digest}{other.digest}".encode()))
    return other if one.partial else one


def _name(path: Path, directory: Path) -> str:
    return path_text(os.path.relpath(path, directory))


def copy_originals(
    files: dict[str, FileState], directory: Path, folder: Path, hidden: Callable[[str], bool]
) -> None:
    """Copies the files, except one with a token or that a rule hides: commands can read copies."""
    bytes_left = MAX_COPIED_BYTES
    for name, entry in files.items():
        if package_settings.holds_a_token(directory / name):
            continue
        source = os.path.realpath(directory / name)
        with suppress(OSError):
            size = os.path.getsize(source)
            if entry.digest and size <= min(bytes_left, MAX_FILE_BYTES) and not hidden(source):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, folder / entry.digest)
                bytes_left -= size


def _change(
    name: str, before: FileState | None, now: FileState | None, originals: Path, *, remade: bool
) -> Difference:
    path = shlex.quote(f"./{name}")
    if before is None:
        assert now
        if now.partial:
            return Difference(name, "given settings for the tests or the checks", "take them out")
        return Difference(name, "added", f"`rm {path}`")

    copy = originals / before.digest
    source = shlex.quote(str(copy)) if copy.is_file() else None
    if before.partial:
        remedy = f"put them back as they are in {source}" if source else "put them back"
        return Difference(name, "changed in its settings for the tests or the checks", remedy)

    commands = []
    if now is None:
        commands.append(f"mkdir -p {shlex.quote(os.path.dirname(f'./{name}'))}")
    elif now.link != before.link or not (now.digest or now.link):
        commands.append(f"rm -f {path}")
    if before.link and commands:
        commands.append(f"ln -s -- {shlex.quote(before.link)} {path}")
    elif commands or (now and now.digest != before.digest):
        commands.append(f"cp -f {source} {path}")
        if source is None:
            return Difference(name, "changed" if now else "removed", "no copy was kept; undo it")
    if stat.S_ISREG(before.mode):
        commands.append(f"chmod {stat.S_IMODE(before.mode):o} {path}")
    if remade:
        commands.append(f"touch -t {LONG_AGO:%Y%m%d%H%M} {path}")
    remedy = f"`{' && '.join(commands)}`" if commands else "undo it"
    remedy += ". Only the checks may generate it anew" * remade
    return Difference(name, "changed" if now else "removed", remedy)
