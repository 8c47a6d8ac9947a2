"""Lets a command write folders that must not change, by throwing away what it writes.

With overlays that takes one mount. Without, bubblewrap copies what is small into memory for each
command. In Seatbelt, which has no mounts, the folders stay read-only and tools are sent elsewhere.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.job import Launch
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import SYSTEM_PATH, Backend
from treadle.jobs.sandbox.layout import Layer, Layout, original_of
from treadle.util.files import under

# What is copied for one command, at most.
MAX_ENTRIES = 5000
MAX_BYTES = 100_000_000
# These are large, and tests do not write them or can be told not to.
NOT_COPIED = {".git", ".venv", "venv", ".tox", ".nox", "node_modules", "target"}
# Where JavaScript's tools write, among their dependencies.
EMPTIED = ("node_modules/.cache", "node_modules/.vite", "node_modules/.vite-temp")
# The arguments are `cp`, the folder to work in, a count, that many of `cp`'s, and the command.
COPY = """\
cp=$1 folder=$2 count=$3; shift 3
(for each; do [ "$count" -gt 0 ] && set -- "$@" "$each"; shift; count=$((count - 1)); done
"$cp" -RPp -t "$@")
shift "$count"; cd "$folder" && exec "$@"
"""


def arrange(
    backend: Backend, launch: Launch, layout: Layout, workspace: Path
) -> tuple[Launch, Layout]:
    """Sets up the discarded folders. Only those that take an overlay stay in `layout.discarded`."""
    mounts, overlaid = isinstance(backend, Bubblewrap), tuple[Path, ...]()
    if isinstance(backend, Bubblewrap):
        overlaid = tuple(filter(backend.can_overlay, layout.discarded))
    rest = [path for path in layout.discarded if path not in overlaid]
    layout = replace(layout, discarded=overlaid, readable=(*layout.readable, *rest))
    if workspace not in rest:
        return launch, layout
    scratch = (Path("/tmp") if mounts else layout.temp) / ".discarded"
    launch = replace(launch, env={**launch.env, **_redirections(launch, scratch)})
    return _copied(launch, layout, workspace) if mounts else (launch, layout)


def _redirections(launch: Launch, scratch: Path) -> dict[str, str]:
    options = f"{launch.env.get('PYTEST_ADDOPTS', '')} -o 'cache_dir={scratch}/pytest'"
    return {
        "PYTEST_ADDOPTS": options.lstrip(),
        "RUFF_CACHE_DIR": f"{scratch}/ruff",
        "MYPY_CACHE_DIR": f"{scratch}/mypy",
        "HYPOTHESIS_STORAGE_DIRECTORY": f"{scratch}/hypothesis",
        "COVERAGE_FILE": f"{scratch}.coverage",
        "CARGO_TARGET_DIR": f"{scratch}/cargo",
        # The environment is read-only.
        **({"UV_NO_SYNC": "1"} if os.path.isdir(Path(launch.cwd, ".venv")) else {}),
    }


def _copied(launch: Launch, layout: Layout, top: Path) -> tuple[Launch, Layout]:
    """Has the command copy each entry at the top into memory whole, or leaves it read-only."""
    mounted = [path for path, _ in layout.grants() if top in path.parents]
    apart = {path.relative_to(top).parts[0] for path in mounted} | NOT_COPIED
    entries = sorted(os.scandir(top), key=lambda entry: (entry.is_dir(), entry.name))
    if len(entries) > MAX_ENTRIES // 10:
        return launch, layout
    copied, kept, budget = [], [], (MAX_ENTRIES, MAX_BYTES)
    for entry in entries:
        is_apart = entry.name in apart and not entry.is_symlink()
        if not is_apart and (left := _budget_after(entry, budget)):
            copied.append(f"{original_of(top)}/{entry.name}")
            budget = left
        elif not entry.is_symlink():
            kept.append(Path(entry.path))
    emptied = [path for name in EMPTIED if (path := top / name).is_dir() and path == path.resolve()]
    layers = [Layer(top, None, mirrors=True)]
    layers += [Layer(path, None) for path in emptied if not under(path, layout.hidden)]
    kept = [path for path in kept if path not in layout.writable]
    layout = replace(layout, layers=(*layout.layers, *layers), readable=(*layout.readable, *kept))
    if not copied:
        return launch, layout
    cp = shutil.which("cp", path=SYSTEM_PATH) or "cp"
    prelude = ("/bin/sh", "-c", COPY, "sh", cp, str(launch.cwd), str(len(copied) + 1), str(top))
    return replace(launch, argv=(*prelude, *copied, *launch.argv), cwd=top), layout


def _budget_after(entry: os.DirEntry[str], budget: tuple[int, int]) -> tuple[int, int] | None:
    entries, size = budget
    for each in _sizes(entry):
        entries, size = entries - 1, size - each
        if entries < 0 or size < 0:
            return None
    return entries, size


def _sizes(entry: os.DirEntry[str]) -> Iterator[int]:
    with suppress(OSError):
        if not entry.is_dir(follow_symlinks=False):
            yield 0 if entry.is_symlink() else entry.stat().st_size
            return
        yield 0
        with os.scandir(entry) as inner:
            for each in inner:
                yield from _sizes(each)
