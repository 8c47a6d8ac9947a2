"""The model's part. Each call that it makes appends a token of its own to the file of effects.

A reply depends only on its request, so a repeated request gets the same token, and a token that
is in the file twice is an effect that Treadle repeated.
"""

import random
import re
import threading
import time
from collections import Counter
from pathlib import Path

from treadle.testing import ScriptedModel, bash, call, fail, say
from treadle.testing.request import Request
from treadle.testing.turns import Failure, Turn

RATE_LIMITED = 0.06
CUT = 0.08
STEPS = {"a": [], "b": [], "c": ["a", "b"]}
TOKEN = re.compile(r"echo (\S+) >>")
STUCK = re.compile(r"Step (\w) is stuck")
STEER = re.compile(r"\[steer \S+\]")
# What the model is told of a command that did not run, and of one that ran with no known result.
NOT_RUN = re.compile("never started|has not started|it did not happen")
RAN = re.compile("^worked$|it did happen", re.MULTILINE)

CELL = """\
with open({effects!r}, "a") as file:
    file.write("{token}\\n")
echoes = llm_map([f"<{piece}> <echo {{n}}>" for n in range(3)])
assert echoes == ["0", "1", "2"], echoes
reports = agent_map([f"<{piece}> <work {token}-{{n}}>" for n in range(2)])
assert all(str(report).startswith("Done.") for report in reports), reports
tools.bash(command={command!r})
print("worked")"""


class Script:
    def __init__(self, model: ScriptedModel, effects: Path, seed: int, counts: Counter[str]):
        self.model, self.effects, self._counts = model, effects, counts
        # By token: whether the model was told that the call ran.
        self.told: dict[str, bool] = {}
        # The most times that one history held each steer.
        self.heard: Counter[str] = Counter()
        self._chance, self._lock = random.Random(seed), threading.Lock()
        self._cut: set[tuple[str, int]] = set()
        self._down_until = self._outage_due = 0.0

    def go_down(self, seconds: float) -> None:
        """Every request gets a 503 for this long, from the next one on."""
        self._outage_due = seconds

    def expect(self, piece: str) -> None:
        self.model.respond(lambda request: self._answer(piece, request), when=f"<{piece}>")

    def effect(self, token: str) -> str:
        # The pause gives a kill time to come between the effect and its record.
        return f"echo {token} >> {self.effects}; sleep 0.2"

    def check(self, worker: str) -> str:
        """A check takes the token of the call that it follows. A preflight follows none."""
        latest = f"grep '^{worker}\\.' {self.effects} | tail -n 1"
        return self.effect(f"check.$({latest} | grep . || echo {worker}.preflight)")

    def _answer(self, piece: str, request: Request) -> Turn | Failure:
        with self._lock:
            if self._outage_due:
                self._down_until, self._outage_due = time.monotonic() + self._outage_due, 0.0
            if time.monotonic() < self._down_until:
                self._counts["requests in an outage"] += 1
                return fail(503)
        turn = self._reply(piece, request)
        with self._lock:
            self._listen(request)
            luck = self._chance.random()
            if luck < RATE_LIMITED:
                self._counts["rate limits"] += 1
                return fail(429, headers={"Retry-After": "0.1"})
            # The scripted model cuts each step of a script once at most.
            if luck < RATE_LIMITED + CUT and (piece, request.step) not in self._cut:
                self._cut.add((piece, request.step))
                self._counts["cut streams"] += 1
                return turn.cut_once(cleanly=self._chance.random() < 0.5)
        return turn

    def _listen(self, request: Request) -> None:
        said = " ".join(each.text for each in request.messages if each.role == "user")
        # A task's briefings recall what the user has said, so only the log can show one twice.
        steers = STEER.findall(said)
        self.heard |= Counter(set(steers) if "plan" in request.tools else steers)
        calls = {each.id: each for message in request.messages for each in message.calls}
        for result in request.messages:
            if result.role == "tool" and calls[result.call_id].name == "bash":
                token = TOKEN.findall(calls[result.call_id].arguments)[0]
                if RAN.search(result.text) or NOT_RUN.search(result.text):
                    self.told[token] = not NOT_RUN.search(result.text)

    def _reply(self, piece: str, request: Request) -> Turn:
        last = request.messages[-1]
        if "plan" in request.tools:
            return self._plan(piece, request)
        if "verdict" in request.tools:
            return say("Reviewed.") if request.step else call("verdict", passed=True)
        if echo := re.search(r"<echo (\d)>", request.first):
            return say(echo[1])
        if last.role == "tool" and RAN.search(last.text):
            return say("Done.")
        named = re.search(r"<work (\S+)>", request.first)
        worker = named[1] if named else piece
        token = f"{worker}.{request.step}"
        if worker == piece and piece.startswith("fan"):
            inner = self.effect(f"{token}-inner")
            code = CELL.format(effects=str(self.effects), piece=piece, token=token, command=inner)
            return call("python", code=code)
        output = f"{worker}.txt" if piece.startswith("team") else "work.txt"
        return bash(f"{self.effect(token)}; echo {token} > {output} && echo worked")

    def _plan(self, piece: str, request: Request) -> Turn:
        if request.step == 0:
            steps = [
                {
                    "id": id,
                    "task": f"<{piece}> <work {piece}-{id}>",
                    "after": after,
                    "check": f"{self.check(f'{piece}-{id}')}; test -s {piece}-{id}.txt",
                    "review": bool(after),
                }
                for id, after in STEPS.items()
            ]
            return call("plan", steps=steps)
        if request.messages[-1].role == "user" and (stuck := STUCK.findall(request.last)):
            turns = [call("decide", step=id, action="retry") for id in stuck]
            return sum(turns[1:], turns[0])
        return say("Over to you.")
