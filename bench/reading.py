"""The common workload: sessions in which each step reads the same 1 KB file of a repository."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.install import BenchError
from bench.place import Command, Place, Used, fresh_place
from bench.repositories import SMALL, check_out
from bench.server import Arrival, Server, serve
from treadle.core.circles import MAX_CIRCLE_STEPS
from treadle.testing import Turn, bash, call, say

# The count of marks in a request is its step, so only a read that is sent back moves a session on.
MARK = b"END-OF-THE-DATA"
DATA = (b"x" * 62 + b".\n") * 15 + MARK.rjust(63) + b"\n"
# The tokens that every reply reports. Codex compacts when they pass 90% of 272,000, the widest
# window that it allows a model it does not know, and its later requests would then be smaller.
TOKENS = (1000, 10)

Contestant = Callable[[str], Command]


@dataclass(frozen=True)
class Trial:
    used: Used
    first_request: Arrival


async def read_for(
    contestant: Contestant,
    steps: int,
    *,
    sessions: int = 1,
    by_shell: bool = False,
    before_reply: Callable[[int], Awaitable[None]] | None = None,
) -> Trial:
    """Meter a contestant, and refuse the figures unless it made exactly the requests it should.

    With `by_shell`, a step is a command that prints the file only if it is confined.
    """
    expected = sessions * (steps + 1)
    finished = 0

    async def reply(body: bytes) -> Turn:
        nonlocal finished
        step = body.count(MARK)
        if before_reply:
            await before_reply(step)
        finished += step == steps
        over = step >= steps or len(server.arrivals) > expected
        return (say("Done.") if over else _read(place, body, by_shell, step)).with_usage(*TOKENS)

    with fresh_place() as place:
        check_out(SMALL, place.work)
        (place.work / "data.txt").write_bytes(DATA)
        async with serve(reply) as server:
            command = contestant(server.url)
            used = await place.run(command)
    if (finished, len(server.arrivals)) != (sessions, expected):
        raise BenchError(
            f"{' '.join(map(str, command.words))} finished {finished} of {sessions} sessions "
            f"in {len(server.arrivals)} requests, where {expected} are expected"
            + ". A command counts only if it runs under a sandbox"
            * by_shell
        )
    return Trial(used, server.arrivals[0])


async def in_turns(
    contestants: Sequence[Contestant], rounds: int, steps: int, *, by_shell: bool = False
) -> list[tuple[float, float]]:
    """The median CPU seconds and peak megabytes of each contestant, after a warm-up."""
    await warm_up(*contestants, by_shell=by_shell)
    trials = [
        [(await read_for(each, steps, by_shell=by_shell)).used for each in contestants]
        for _ in range(rounds)
    ]
    return [
        (median(it.cpu_seconds for it in used), median(it.peak_mb for it in used))
        for used in zip(*trials, strict=True)
    ]


def spelt_anew(name: str, step: int) -> str:
    """The same file by another path. A model that repeats one call exactly would be halted."""
    return "./" * (step % (MAX_CIRCLE_STEPS + 1)) + name


def _read(place: Place, request: bytes, by_shell: bool, step: int) -> Turn:
    path = spelt_anew("data.txt", step)
    if not by_shell:
        return call("read", path=path)
    return shell_call(request, place.if_confined(f"cat {path}"))


def shell_call(request: bytes, command: str) -> Turn:
    """A call of the shell tool that this request offers."""
    # Codex's shell would be a login shell, which Treadle's is not.
    if b'"exec_command"' in request:
        return call("exec_command", cmd=command, login=False)
    return bash(command)


async def seconds_to_request(place: Place, server: Server, command: Command) -> float:
    """The time from the spawn to the first request, of a run that the server ends at once."""
    before = len(server.arrivals)
    began = (await place.run(command)).began
    if (made := len(server.arrivals) - before) != 1:
        raise BenchError(f"{command.words[0]} made {made} requests, where 1 is expected")
    return server.arrivals[before].time - began


async def warm_up(*contestants: Contestant, by_shell: bool = False) -> None:
    """An unmeasured run of each, which writes its bytecode and fills the page cache."""
    for contestant in contestants:
        await read_for(contestant, steps=1, by_shell=by_shell)
