"""The user's part: starts one piece of work of a kind, steers it, and waits for its end."""

import hmac
import json
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

from soak.daemon import Daemon
from soak.script import Script
from treadle.runtime.jobs import LOST

KINDS = ("goal", "fan", "loop", "team")
SECRET = "soak"
GOAL_CALLS = 3
LOOK_SECONDS = 0.25
FULL_DISK = re.compile(
    "No space left|disk is full|File too large|disk I/O error|SIGXFSZ|unable to write"
)


class Mix:
    def __init__(self, daemon: Daemon, script: Script, work: Path, counts: Counter[str]) -> None:
        self._daemon, self._script, self._work, self._counts = daemon, script, work, counts
        # The session of each piece that completed, and of each steer that was accepted.
        self.finished: dict[str, str] = {}
        self.steers: dict[str, str] = {}
        self.deliveries: Counter[str] = Counter()
        model = script.model
        self._options = {"model": model.name, "base_url": model.url, "mode": "full"}

    def add_loops(self) -> None:
        piece = "$(grep -o 'loop[0-9][0-9]*' | head -n 1)"
        own = {"loop": {"when": self._script.effect(f"when.{piece}")}, "team": {"team": True}}
        for kind, fields in own.items():
            trigger = {"type": "webhook", "secret": SECRET}
            loop = {"name": kind, "prompt": "Work.", "cwd": str(self._work / kind)}
            loop |= {"trigger": trigger, "options": self._options, **fields}
            self._daemon.ask("/api/loops", loop)

    def do(self, kind: str, number: int, chance: random.Random) -> None:
        piece = f"{kind}{number}"
        self._script.expect(piece)
        session = self._fire(kind, piece) if kind in ("loop", "team") else self._start(kind, piece)
        if session is None:
            self._counts["firings that failed on the full disk"] += 1
            return
        for place in range(2 if kind == "goal" else 1):
            self._daemon.pause(chance.uniform(0, 1))
            self._steer(session, f"[steer {piece}.{place}]", twice=chance.random() < 0.3)
        self._see_out(session)
        self.finished[piece] = session
        self._counts[f"{kind}s"] += 1

    def _start(self, kind: str, piece: str) -> str:
        options, script = dict(self._options), self._script
        if kind == "goal":
            calls = f"$(grep -c '^{piece}\\.' {script.effects})"
            options["until"] = f"{script.check(piece)}; echo {calls}; [ {calls} -ge {GOAL_CALLS} ]"
        body = {"prompt": f"<{piece}>", "id": piece, "cwd": str(self._work / kind)}
        # A second start would be a second run, so it looks first.
        while True:
            found = self._daemon.attempt(f"/api/sessions/{piece}")
            if found and found[0] == 200:
                return piece
            if found:
                self._daemon.attempt("/api/sessions", body | {"options": options})

    def _fire(self, loop: str, piece: str) -> str | None:
        body = {"piece": f"<{piece}>"}
        signature = hmac.new(SECRET.encode(), json.dumps(body).encode(), "sha256").hexdigest()
        self._daemon.ask(f"/hooks/{loop}", body, {"X-Hub-Signature-256": f"sha256={signature}"})
        self.deliveries[loop] += 1
        while True:
            (firing,) = self._daemon.ask(f"/api/loops/{loop}/history?limit=1")
            if firing["session"]:
                return str(firing["session"])
            if firing["outcome"] not in ("queued", "checking"):
                assert _blames_the_disk(firing["text"]), f"{piece} did not start: {firing}"
                self._daemon.ask(f"/api/loops/{loop}/resume", {})
                return None
            self._daemon.pause(LOOK_SECONDS)

    def _steer(self, session: str, text: str, twice: bool) -> None:
        for _ in range(1 + twice):
            self._daemon.ask(f"/api/sessions/{session}/messages", {"text": text, "key": text})
        self.steers[text] = session

    def _see_out(self, session: str) -> None:
        path = f"/api/sessions/{session}"
        while True:
            # Read first: a steer that was heard by then is part of the run that is seen next.
            heard = all(self._script.heard[k] for k, v in [*self.steers.items()] if v == session)
            result = self._daemon.ask(f"{path}/result")
            if result["status"] == "completed" and heard:
                return
            for question in result["questions"]:
                self._answer(path, question)
            if result["status"] in ("failed", "stopped", "limit"):
                assert _blames_the_disk(result["text"]), f"{session} did not complete: {result}"
                if self._daemon.attempt(f"{path}/resume", {}):
                    self._counts["runs resumed by hand after the full disk"] += 1
            self._daemon.pause(LOOK_SECONDS)

    def _answer(self, path: str, question: dict[str, Any]) -> None:
        """A keeper that finds no room for its status leaves a question, and the user looks."""
        assert question["kind"] == "unknown-outcome", f"{path} asks: {question}"
        effects = self._script.effects.read_text().split()
        token = re.search(r"echo (\S+) >>", question["text"])
        answer = "done" if token and token[1] in effects else "not-done"
        body = {"answer": answer, "question": question["id"]}
        if (reply := self._daemon.attempt(f"{path}/answer", body)) and reply[0] == 200:
            self._counts["questions about an unknown outcome"] += 1


def _blames_the_disk(text: str) -> bool:
    return bool(FULL_DISK.search(text) or LOST in text)
