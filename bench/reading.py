"""The common workload: sessions in which each step reads the same 1 KB file."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bench.install import BenchError
from bench.place import Command, Used, fresh_place
from bench.server import Arrival, serve
from treadle.testing import Turn, call, say

# The count of marks in a request is its step, so only a read that is sent back moves a session on.
MARK = b"END-OF-THE-DATA"
DATA = (b"x" * 62 + b".\n") * 15 + MARK.rjust(63) + b"\n"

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
    before_reply: Callable[[int], Awaitable[None]] | None = None,
) -> Trial:
    """Meter a contestant, and refuse the figures unless it made exactly the requests it should."""
    expected = sessions * (steps + 1)
    finished = 0

    async def reply(body: bytes) -> Turn:
        nonlocal finished
        step = body.count(MARK)
        if before_reply:
            await before_reply(step)
        finished += step == steps
        if step >= steps or len(server.arrivals) > expected:
            return say("Done.")
        # Codex has no tool for reading, only one for commands.
        if b'"exec_command"' in body:
            return call("exec_command", cmd="cat data.txt")
        return call("read", path="data.txt")

    with fresh_place() as place:
        (place.work / "data.txt").write_bytes(DATA)
        async with serve(reply) as server:
            command = contestant(server.url)
            used = await place.run(command)
    if (finished, len(server.arrivals)) != (sessions, expected):
        raise BenchError(
            f"{' '.join(map(str, command.words))} finished {finished} of {sessions} sessions "
            f"in {len(server.arrivals)} requests, where {expected} are expected"
        )
    return Trial(used, server.arrivals[0])


async def warm_up(*contestants: Contestant) -> None:
    """An unmeasured run of each, which writes its bytecode and fills the page cache."""
    for contestant in contestants:
        await read_for(contestant, steps=1)
