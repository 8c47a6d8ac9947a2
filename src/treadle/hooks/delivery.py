"""Gives JSON to a command or a webhook, at most once for each key.

Either runs as a job. So it outlives the runner, its keeper enforces the timeout, and whoever sends
the same key again gets the first answer.
"""

import json
import os
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from treadle.jobs.job import Job, Launch
from treadle.jobs.launcher import serving
from treadle.runtime.environment import RunEnvironment
from treadle.settings.options import seconds_in
from treadle.settings.tables import Target
from treadle.tools import bounds
from treadle.tools.bash import find_shell
from treadle.util.urls import proxy_for
from treadle.workspace.worktrees.worktree import copy_around

REFUSING_STATUS = 2
MAX_REPLY_BYTES = 10_000
# Makes the file that is named first the standard input of the command that follows.
FEED = ("/bin/sh", "-c", 'exec <"$0" && command -p rm -f "$0" && exec "$@"')
# Makes that file its standard error.
PART = ("/bin/sh", "-c", 'exec "$@" 2>"$0"')
ERRORS = "errors"
# Moves that file to the place that is named second, in the job's folder, which exists by then.
MOVE = ("/bin/sh", "-c", 'command -p mv -f "$0" "$1" && shift && exec "$@"')


class HookReply(NamedTuple):
    outcome: Literal["ok", "refused", "failed"]
    # The end of what the command printed, or of the webhook's response.
    text: str
    # How it ended, such as "exit status 1" or "timed out".
    ending: str


async def send(
    job: Job,
    target: Target,
    payload: Mapping[str, Any],
    environment: RunEnvironment,
    cwd: Path,
    arguments: Sequence[str] = (),
    *,
    guards: bool = False,
    variables: Mapping[str, str] = {},
    errors_apart: bool = False,
    attachment: str = "",
    enclose: Callable[[Launch], Awaitable[Launch]] | None = None,
) -> None:
    """Starts the job, if it is still reserved. From then on it needs this process no more.

    `errors_apart` keeps its standard error out of the output, for `errors_of`. The job finds the
    `attachment` at `attachment_path`. `enclose` puts the command in the sandbox.
    """
    if not job.state().reserved:
        return
    jobs = job.output_path.parents[1]
    usual = environment.command_env
    pointed = copy_around(jobs.parent, cwd).environment(usual)
    # A guard keeps the user's own programs, since a model can change a worktree's.
    if guards and enclose:
        # The sandbox hides those that are in the user's checkout.
        paths = dict.fromkeys(filter(None, (usual.get("PATH"), pointed.get("PATH"))))
        pointed = {**pointed, "PATH": os.pathsep.join(paths)}
    elif guards:
        pointed = usual
    argv, env = _program(target, job.key, {**pointed, **variables}, arguments)
    launch = Launch(argv, cwd, env, seconds_in(target.timeout))
    launch = await enclose(launch) if enclose else launch
    argv = launch.argv
    if errors_apart:
        argv = (*PART, str(job.output_path.with_name(ERRORS)), *argv)

    def stored(text: str) -> str:
        with tempfile.NamedTemporaryFile(
            dir=jobs, prefix=f".input-{job.key}-", delete=False
        ) as file:
            file.write(environment.clean_text(text).encode())
        return file.name

    files = [stored(msgspec.json.encode(payload).decode() + "\n")]
    if attachment:
        files.append(stored(attachment))
        argv = (*MOVE, files[1], str(attachment_path(job)), *argv)
    await job.start(replace(launch, argv=(*FEED, files[0], *argv)))
    for name in files if job.state().exit else ():
        Path(name).unlink(missing_ok=True)


def attachment_path(job: Job) -> Path:
    return job.output_path.with_name("attachment.jsonl")


async def reply_of(job: Job) -> HookReply:
    ending = await job.wait()
    text = bounds.tail(job.tail(2 * MAX_REPLY_BYTES).text, MAX_REPLY_BYTES).strip()
    if ending is None:
        return HookReply("failed", text, "lost: nothing recorded how it ended")
    text = f"{text}\n{job.damage()}".strip()
    refused = ending.how == "exited" and ending.code == REFUSING_STATUS
    return HookReply("ok" if ending.ok else "refused" if refused else "failed", text, str(ending))


def errors_of(job: Job) -> str:
    """The end of the standard error of a job that was sent with `errors_apart`."""
    with suppress(OSError), job.output_path.with_name(ERRORS).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_REPLY_BYTES))
        return file.read(MAX_REPLY_BYTES).decode(errors="replace").strip()
    return ""


def _program(
    target: Target, key: str, env: Mapping[str, str], arguments: Sequence[str]
) -> tuple[Sequence[str], Mapping[str, str]]:
    if target.command:
        return (find_shell(env), "-c", "--", target.command, "hook", *arguments), env
    from treadle.hooks import webhook

    usual = {"Content-Type": "application/json", "Idempotency-Key": key}
    request = [target.url, usual | target.headers, proxy_for(urlsplit(target.url or ""), env)]
    argv = serving(webhook.__name__, "pycurl")
    return argv, {**env, webhook.VARIABLE: json.dumps(request)}
