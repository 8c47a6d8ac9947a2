"""Ways to hold a run at a known point, and to see what it did."""

import asyncio
import threading
import time

from tests.harness import PATIENCE


class Held:
    """A script entry that keeps its reply back until the test lets it go."""

    def __init__(self, turn):
        self.turn = turn
        self.arrivals = []
        self._released = threading.Event()

    def __call__(self, request):
        self.arrivals.append(request)
        self._released.wait(PATIENCE)
        return self.turn

    async def reached(self, times=1):
        await eventually(lambda: len(self.arrivals) >= times)

    def release(self):
        self._released.set()


async def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        await asyncio.sleep(0.005)


async def next_event(run, type, **fields):
    """The run's first event of this type with these fields, as `--json` prints it."""
    async for record in run:
        if (event := record.to_dict()).items() >= {"type": type, **fields}.items():
            return event
    raise AssertionError(f"no {type} came: {await run.wait()}")


async def events(run, type):
    return [record.to_dict() async for record in run if record.type == type]


def set_bash(monkeypatch, **waits):
    """Gives every session's `bash` these waits."""
    for name, seconds in waits.items():
        monkeypatch.setattr(f"treadle.tools.bash.{name.upper()}", seconds)


def after(file, command="true"):
    """A shell command that waits for the test to make a file."""
    return f"until [ -e {file} ]; do sleep 0.01; done; {command}"


def requests(model, first):
    """The requests of the conversation that began with this text."""
    return [request for request in model.requests if request.first == first]


def user_texts(request):
    return [message.text for message in request.messages if message.role == "user"]
