"""Handing runs to the daemon from another process, which starts the daemon if need be."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from treadle.core.errors import SessionBusy, TreadleError, UsageError
from treadle.core.events import Parked
from treadle.daemon.discovery import (
    COMMAND_LINE_HEADER,
    LOG_FILE,
    Address,
    address_of,
    open_log,
    token_of,
)
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease
from treadle.sessions.validation import check_text, working_directory
from treadle.settings import options as opt
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.util.urls import is_url

START_SECONDS = 60
REPLY_SECONDS = 300
# A daemon that finds the last one still letting go exits, so one failure proves nothing.
START_ATTEMPTS = 3
SERVE = (sys.executable, "-P", "-m", "treadle", "serve")
WATCHDOG = (sys.executable, "-P", "-m", "treadle.daemon.watchdog")


async def start(
    runtime: Runtime, prompt: str, session: str | None, cwd: str | None, options: opt.Options
) -> str:
    """Has the daemon start a run. Returns the session's id once the run is stored."""
    check_text(prompt, "prompt")
    before = await runtime.db.read(sessions.by_id_or_name, session) if session else None
    directory = working_directory(cwd or (before.settings.project if before else "."))
    body = {
        "prompt": _valid(prompt),
        "id": session and _valid(session),
        "cwd": str(directory),
        "options": _with_whole_paths(options),
    }
    return str((await _post(runtime, "/api/sessions", body))["id"])


def _with_whole_paths(options: opt.Options) -> opt.Options:
    """Makes the paths of `--input` absolute.

    The daemon has neither this process's directory nor its standard input.
    """
    if not (names := options.get("input")):
        return options
    names = [names] if isinstance(names, str) else names
    if "-" in names:
        raise UsageError("a detached run cannot read standard input", "Put the input in a file.")
    whole = [name if is_url(name) else os.path.abspath(name) for name in names]
    return opt.merged(options, {"input": whole})


async def hand_over(runtime: Runtime, session: str, limits: opt.LimitOptions | None = None) -> str:
    """Has the daemon resume a session, with this runner's variables. Returns its id.

    If this runner drives it, that ends as soon as no call would be left with an unknown outcome.
    """
    row = await runtime.db.read(sessions.find, session)
    if driver := runtime.drivers.get(row.id):
        # The run goes on here for as long as there may be nobody to take it.
        await ensure_daemon(runtime.home, runtime.env)
        driver.pause()
        await driver.left()
        await runtime.db.write(_put_in_line, row.id, runtime.db.holder)
    await runtime.pause_children(row.id)
    try:
        await _post(runtime, f"/api/sessions/{row.id}/resume", {"limits": limits or {}})
    except SessionBusy:
        # The daemon takes up a run that was already detached as soon as we let go of it.
        if not (driver and row.detached):
            raise
    return row.id


async def offer_environment(runtime: Runtime) -> None:
    """Has a daemon that is running remember this shell's secrets, as a submission does."""
    if (address := address_of(runtime.home)) and address.pid != os.getpid():
        # Without them, a run that needs them parks and says so.
        with suppress(TreadleError, KeyError):
            await _post(runtime, "/api/environment", {})


def _put_in_line(tx: Tx, id: str, holder: str) -> None:
    """Marks a paused run as queued. Otherwise the log would say that it had lost its runner."""
    if sessions.find(tx, id).status == "interrupted":
        # `lease.append` would first record a resumption, which reads as a recovery.
        log.append(tx, taken := lease.take(tx, id, holder), [Parked("queued")])
        sessions.release(tx, taken)


async def ensure_daemon(home: Path, env: Mapping[str, str], *flags: str) -> Address:
    """Returns the address of the home's daemon, which is started, with `flags`, if none runs."""
    deadline, attempts, child = time.monotonic() + START_SECONDS, 0, None
    while not (address := address_of(home)):
        ended = child is None or child.poll() is not None
        if time.monotonic() > deadline or (ended and attempts == START_ATTEMPTS):
            raise TreadleError("the daemon did not start", f"{home / LOG_FILE} says why.")
        if ended:
            attempts, child = attempts + 1, _spawn(home, env, *flags)
        await asyncio.sleep(0.02)
    return address


def _spawn(home: Path, env: Mapping[str, str], *flags: str) -> subprocess.Popen[bytes]:
    # The daemon outlives the span in which it was started.
    lasting = {name: env[name] for name in env.keys() - {"TRACEPARENT", "TRACESTATE"}}
    with open_log(home) as out:
        return subprocess.Popen(
            (*WATCHDOG, str(home), *SERVE, *flags),
            cwd=home,
            env={**lasting, "TREADLE_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )


async def _post(runtime: Runtime, path: str, body: dict[str, Any]) -> Any:
    from treadle.util import http

    env = {_valid(name): _valid(value) for name, value in runtime.env.items()}
    try:
        content = msgspec.json.encode({**body, "env": env})
    except UnicodeError:
        raise UsageError("one of the options is not valid UTF-8") from None
    home = runtime.home
    address = await ensure_daemon(home, runtime.env)
    try:
        async with http.request(
            address.url + path,
            {
                "Authorization": f"Bearer {token_of(home)}",
                "Content-Type": "application/json",
                COMMAND_LINE_HEADER: "1",
            },
            content,
            stall_seconds=REPLY_SECONDS,
            # A daemon that still lives had the port when we connected, so no stranger is listening.
            may_send=lambda: address_of(home) == address,
        ) as response:
            reply = msgspec.json.decode(await response.read_all())
            # The status is known only once a read has returned.
            status = response.status
    except (OSError, msgspec.DecodeError) as error:
        hint = "`treadle sessions` shows whether it took the run."
        raise TreadleError(f"the daemon at {address.url} did not answer: {error}", hint) from None
    if status >= 400:
        kind = SessionBusy if status == 409 else UsageError if status < 500 else TreadleError
        raise kind(reply["error"], reply["hint"])
    return reply


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
