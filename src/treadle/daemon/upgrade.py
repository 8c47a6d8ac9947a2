"""Notices that another version has been installed under a long-lived process, and becomes it.

The process replaces itself with `exec`, so its id stays, and a service manager sees no ending.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from treadle.core.errors import StoreError
from treadle.daemon.discovery import HANDOVER_VARIABLE
from treadle.runtime.runtime import Runtime
from treadle.store import alerts, sessions
from treadle.store.database import Tx

POLL_SECONDS = 2.0
# An installer that has changed nothing for this long is taken to have finished.
QUIET_SECONDS = 1.0
TRIAL_SECONDS = 60
RETRY_SECONDS = 5.0
TRIALS_TO_ALERT = 6
# How long a call that could not be picked up again may take to finish.
PATIENCE_SECONDS = 10 * 60

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = Path(msgspec.__file__).parent.parent

logger = logging.getLogger(__name__)

Stamp = tuple[int, int] | None


class Installation:
    """The package as it was when this process began."""

    def __init__(self) -> None:
        self._marks = _marks()
        self._files = _files()
        self._libraries = _libraries()
        self._outdated = False

    def pin(self) -> None:
        """Keeps the sources in memory, so that a module imported late is of this version."""
        sources = {path: Path(path).read_bytes() for path in self._files if path.endswith(".py")}
        sys.meta_path.insert(0, _OldModules(self._files, sources))

    def is_outdated(self) -> bool:
        """Whether another version has been installed.

        It is cheap enough for each step: an installer changes one of the marks first.
        """
        if not self._outdated and (marks := _marks()) != self._marks:
            self._marks = marks
            self._look()
        return self._outdated

    def _look(self) -> bool:
        if _files() != self._files or not self._libraries <= _libraries():
            self._outdated = True
        return self._outdated

    async def replaced(self, runtime: Runtime, module: str) -> None:
        """Returns when another version is there whose `module` can be imported.

        No step begins from the first sign of it, since commands' keepers start from its files.
        """
        while not await asyncio.to_thread(self._look):
            await asyncio.sleep(POLL_SECONDS)
        logger.info("another version is being installed")
        failures = 0
        while fault := await _trial(module):
            failures += 1
            if failures == TRIALS_TO_ALERT:
                logger.error("the new version does not start", extra={"reason": fault})
                with suppress(StoreError):
                    await runtime.db.write(_alert, runtime.environment(None).clean_text(fault))
            await asyncio.sleep(RETRY_SECONDS)

    async def ready_to_hand_over(self, runtime: Runtime, module: str) -> None:
        """Waits for a new version, and until no call would be left with an unknown outcome."""
        await self.replaced(runtime, module)
        for driver in runtime.drivers.values():
            driver.pause()
        if tasks := [driver.task for driver in runtime.drivers.values()]:
            await asyncio.wait(tasks, timeout=PATIENCE_SECONDS)


async def unless_ended(work: Coroutine[Any, Any, None], ended: asyncio.Event) -> None:
    """Does the work, unless the process is told to end first."""
    tasks = [asyncio.create_task(work), asyncio.create_task(ended.wait())]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    done.pop().result()


async def _trial(module: str) -> str | None:
    """Tries the version that is installed. Returns why it cannot take over yet, or None."""
    while True:
        before = await asyncio.to_thread(_everything)
        await asyncio.sleep(QUIET_SECONDS)
        if await asyncio.to_thread(_everything) == before:
            break
    command = [sys.executable, "-P", "-c", f"import treadle.cli.main, {module}"]
    try:
        tried = await asyncio.to_thread(
            subprocess.run, command, capture_output=True, timeout=TRIAL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if tried.returncode:
        return tried.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it crashed"
    return None


def _alert(tx: Tx, fault: str) -> None:
    text = f"The run waits, since Treadle was upgraded and the new version does not start: {fault}"
    for id in sessions.abandoned(tx):
        alerts.file(tx, id, "obstacle", text)


def become_new_version(passed_on: dict[str, Any]) -> NoReturn:
    """Replaces this process with the version that is installed.

    `passed_on` may hold secrets, so it goes in a file that has no name.
    """
    logger.info("handing over to the new version")
    with tempfile.TemporaryFile() as on_disk:
        in_memory = getattr(os, "memfd_create", None)
        descriptor = in_memory("handover") if in_memory else on_disk.fileno()
        with open(descriptor, "w", closefd=False) as file:
            json.dump(passed_on, file)
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.set_inheritable(descriptor, True)
        env = {**os.environ, HANDOVER_VARIABLE: str(descriptor)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def handed_over() -> dict[str, Any]:
    """Returns what the version before has passed on, if it has just become this process."""
    if descriptor := os.environ.pop(HANDOVER_VARIABLE, ""):
        with suppress(OSError, ValueError), open(int(descriptor)) as file:
            return dict(json.load(file))
    return {}


class _OldModules:
    """A finder, which steps in only for a module whose file is no longer as it was."""

    def __init__(self, stamps: dict[str, Stamp], sources: dict[str, bytes]) -> None:
        self._stamps, self._sources = stamps, sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *rest = name.split(".")
        base = _PACKAGE.joinpath(*rest)
        for file in (f"{base}/__init__.py", f"{base}.py") if top == "treadle" else ():
            if file in self._sources and _stamp(file) != self._stamps[file]:
                loader = _OldSource(name, file, self._sources[file])
                return spec_from_file_location(name, file, loader=loader)
        return None


class _OldSource(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str | None) -> Any:
        return self.source_to_code(self._source, self.path)


def _stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _marks() -> tuple[Stamp, ...]:
    return _stamp(_PACKAGE / "__init__.py"), _stamp(_PACKAGE), _stamp(_LIBRARIES)


def _files() -> dict[str, Stamp]:
    paths = []
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = [name for name in inner if name != "__pycache__"]
        paths += [f"{folder}/{name}" for name in names if not name.startswith(".")]
    return {path: _stamp(path) for path in paths}


def _libraries() -> set[str]:
    """Returns the installed libraries. Each has its version in its name."""
    return {path.name for path in _LIBRARIES.glob("*.dist-info")}


def _everything() -> object:
    return _files(), _libraries()
