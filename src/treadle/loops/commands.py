"""Runs a loop's `--when` and `--afterwards` commands. Each is a job, so no crash repeats one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from treadle.hooks import delivery
from treadle.jobs.client import JobClient
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.jobs import ELSEWHERE, LOST
from treadle.settings.options import DEFAULT_CHECK_SECONDS
from treadle.settings.tables import Target
from treadle.tools.bash import UNATTENDED

MAX_OUTPUT_BYTES = 32_000
# A shell exits with these when it cannot find or start a program.
NOT_RUN = (126, 127)


class LoopCommand(NamedTuple):
    line: str
    cwd: Path
    # Given on standard input.
    payload: Mapping[str, Any]


class CommandResult(NamedTuple):
    # "no" is the command's own answer. "broken" never got as far as one.
    outcome: Literal["yes", "no", "broken"]
    ending: str
    output: str = ""

    def __str__(self) -> str:
        return f"{self.ending}\n{self.output[-1000:]}".strip()


async def run_once(
    job_client: JobClient,
    environment: RunEnvironment,
    key: str,
    home: str | None,
    command: LoopCommand,
) -> CommandResult:
    """Starts the command, watches it again, or collects it. `home` is where `key` was reserved."""
    job = job_client.job(key)
    if home != job_client.home and not job.state().claimed:
        return CommandResult("broken", ELSEWHERE)
    unrestricted = replace(environment, env={**environment.env, **UNATTENDED}, withheld=())
    target = Target(command=command.line, timeout=DEFAULT_CHECK_SECONDS)
    await delivery.send(job, target, command.payload, unrestricted, command.cwd)
    ending = await job.wait()
    await job.stop()
    chunk = job.tail(MAX_OUTPUT_BYTES)
    cut = "[Only the end of the output is shown.]\n" if chunk.start else ""
    output = cut + environment.clean_text(f"{chunk.text}\n{job.damage()}").strip()
    if ending is None:
        return CommandResult("broken", LOST, output)
    answered = ending.how == "exited" and (ending.code or 0) >= 0 and ending.code not in NOT_RUN
    return CommandResult(
        "yes" if ending.ok else "no" if answered else "broken", str(ending), output
    )
