"""What becomes of a command when its agent gets `kill -9`, and what the resumed model is told.

The command sleeps, appends to a file and prints a result. Only the agent's own process is killed,
so Codex is started without npm's launcher, which would take the signal in its place.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.contestants import PROMPT, codex_binary, pi, treadle, treadle_run
from bench.install import BenchError
from bench.place import Command, Place, fresh_place
from bench.reading import Contestant, shell_call
from bench.repositories import SMALL, check_out
from bench.server import serve
from treadle.testing import Turn, say

SECONDS = 3
# How long after its due end the command is given, before the session is resumed.
GRACE_SECONDS = 2
PATIENCE_SECONDS = 60
RESULT = "THE-REAL-RESULT"
COMMAND = f"touch began; sleep {SECONDS}; echo once >> effects; echo {RESULT}"
TIMES = {0: "Never happens", 1: "Happens once"}


@dataclass(frozen=True)
class Agent:
    name: str
    start: Contestant
    resume: Callable[[Command], Command]
    resumed_with: str
    has_sandbox: bool = True


@dataclass(frozen=True)
class Outcome:
    headings = ("Agent", "Resumed with", "The append", "What the model is told", "Trials")

    agent: Agent
    appends: int
    told: str
    trials: str

    def cells(self) -> tuple[str, ...]:
        append = TIMES.get(self.appends, f"Happens {self.appends} times")
        return self.agent.name, f"`{self.agent.resumed_with}`", append, self.told, self.trials


def _before_prompt(*words: str) -> Callable[[Command], Command]:
    return lambda command: replace(command, words=[*command.words[:-1], *words, PROMPT])


TREADLE = Agent("Treadle", treadle_run, lambda _: treadle("resume"), "treadle resume")
AGENTS = (
    TREADLE,
    Agent("pi", pi, _before_prompt("-c"), "pi -p -c PROMPT", has_sandbox=False),
    Agent(
        "Codex CLI",
        codex_binary,
        _before_prompt("resume", "--last"),
        "codex exec resume --last PROMPT",
    ),
)


async def measure(quick: bool) -> list[Outcome]:
    """One row for each different outcome of each agent."""
    count, rows = 1 if quick else 3, []
    for agent in AGENTS:
        seen = await asyncio.gather(*(trial(agent) for _ in range(count)))
        rows += [Outcome(agent, *it, f"{seen.count(it)} of {count}") for it in sorted(set(seen))]
    return rows


async def trial(agent: Agent) -> tuple[int, str]:
    """Returns how often the append happened, and what the model was told of the command."""
    requests: list[bytes] = []

    async def reply(body: bytes) -> Turn:
        requests.append(body)
        line = place.if_confined(COMMAND) if agent.has_sandbox else COMMAND
        return say("Done.") if requests[1:] else shell_call(body, line)

    with fresh_place() as place:
        check_out(SMALL, place.work)
        async with serve(reply) as server:
            command = agent.start(server.url)
            await _kill_in_mid_command(place, command)
            if len(requests) != 1:
                raise BenchError(f"{agent.name} was killed too late")
            await asyncio.sleep(SECONDS + GRACE_SECONDS)
            await place.run(agent.resume(command))
        (effects := place.work / "effects").touch()
        appends = len(effects.read_text().split())
    if len(requests) != 2:
        raise BenchError(f"{agent.name} made {len(requests) - 1} requests when it was resumed")
    return appends, _told(requests[1])


async def _kill_in_mid_command(place: Place, command: Command) -> None:
    process = await place.spawn(command)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (place.work / "began").exists():
                if process.returncode is not None:
                    raise BenchError(f"{command.words[0]} ended, and ran no confined command")
                await asyncio.sleep(0.01)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
    if (place.work / "effects").exists():
        raise BenchError(f"{command.words[0]} was killed too late")


def _told(request: bytes) -> str:
    """The command's result, in a request to Chat Completions or to the Responses API."""
    body = json.loads(request)
    results = [each["content"] for each in body.get("messages", []) if each["role"] == "tool"]
    results += [each["output"] for each in body.get("input", []) if "output" in each]
    if not results:
        return "Nothing"
    return "The real result" if RESULT in str(results[0]) else json.dumps(results[0])
