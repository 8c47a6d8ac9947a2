"""Checks that this machine and its set-up can run an agent. No model is called."""

import asyncio
import os
import platform
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, NamedTuple

from treadle.app.starting import settings_for
from treadle.core.errors import StoreError, TreadleError
from treadle.jobs.job import Launch
from treadle.runtime.runtime import Runtime
from treadle.settings import config
from treadle.settings.options import Options

LOW_DISK_BYTES = 500_000_000


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "error"]
    detail: str


class Advisory(Exception):
    """Treadle works, but less well than it could."""


async def examine(runtime: Runtime, cwd: Path) -> list[Finding]:
    findings = []
    for name, check in CHECKS.items():
        try:
            findings.append(Finding(name, "ok", await check(runtime, cwd)))
        except Advisory as advice:
            findings.append(Finding(name, "warning", str(advice)))
        except TreadleError as error:
            findings.append(Finding(name, "error", str(error)))
    return findings


async def _python(runtime: Runtime, cwd: Path) -> str:
    return f"{platform.python_version()} on {platform.system()}"


async def _home(runtime: Runtime, cwd: Path) -> str:
    free = shutil.disk_usage(runtime.home).free
    if free < LOW_DISK_BYTES:
        raise Advisory(f"{runtime.home} has only {free // 10**6} MB free")
    return f"{runtime.home}, {free / 10**9:.0f} GB free"


async def _store(runtime: Runtime, cwd: Path) -> str:
    (verdict,) = await runtime.db.read(lambda tx: tx.one("PRAGMA quick_check"))
    if verdict != "ok":
        raise StoreError(f"damaged: {verdict}", "Restore it from a backup.")
    return "intact"


async def _config(runtime: Runtime, cwd: Path) -> str:
    config.load(runtime.home, cwd)
    return ", ".join(map(str, config.files(runtime.home, cwd))) or "no file, so the defaults apply"


async def _model(runtime: Runtime, cwd: Path) -> str:
    try:
        return (await settings_for(runtime.place(cwd), cwd, Options(), None)).model
    except TreadleError as error:
        raise Advisory(str(error)) from None


async def _keeper(runtime: Runtime, cwd: Path) -> str:
    job = runtime.keepers.job(f"doctor-{os.urandom(8).hex()}")
    await job.start(Launch(("/bin/sh", "-c", "true"), cwd, {}))
    ending = await job.wait()
    await job.wait_gone()
    await asyncio.to_thread(shutil.rmtree, job.output_path.parent, ignore_errors=True)
    if not (ending and ending.ok):
        raise TreadleError(f"a trial command did not succeed: {ending or 'it was lost'}")
    return "ran a command"


def _program(name: str, otherwise: str) -> Callable[[Runtime, Path], Awaitable[str]]:
    async def check(runtime: Runtime, cwd: Path) -> str:
        if path := shutil.which(name, path=runtime.env.get("PATH")):
            return path
        raise Advisory(f"not installed, so {otherwise}")

    return check


CHECKS = {
    "python": _python,
    "home": _home,
    "store": _store,
    "config": _config,
    "model": _model,
    "keeper": _keeper,
    "git": _program("git", "search needs ripgrep"),
    "ripgrep": _program("rg", "search uses git grep, which is slower"),
}
