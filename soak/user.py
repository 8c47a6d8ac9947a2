"""The user's hands: starts runs, steers them, sees them out, and kills commands along the way."""

import hmac
import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from soak.evidence import Evidence, Json, Piece
from soak.moves import TOKEN
from soak.product import PATIENCE_SECONDS, Output, Product
from treadle.runtime.jobs import LOST

WEBHOOK_SECRET = "soak"
LOOK_SECONDS = 0.25
# A command's first life, on average. Each further one is longer, so that it ends on any machine.
LIFE_SECONDS = 0.3
LIFE_GROWTH = 1.4
FULL_DISK = re.compile(
    "No space left|disk (of .* )?is full|Out of diskspace|File too large|disk I/O error|SIGXFSZ|"
    f"unable to write|{LOST}"
)
EXPORT_FORMATS = ("markdown", "html", "atif")


class User:
    """Looks after one piece of work."""

    def __init__(
        self, name: str, product: Product, seen: Evidence, counts: Counter[str], seed: int
    ) -> None:
        self.name = self.session = name
        self.chance = random.Random(f"{seed}{name}")
        self._product, self._seen, self._counts = product, seen, counts
        self._steers: list[str] = []
        self._detached = True

    @property
    def _path(self) -> str:
        return f"/api/sessions/{self.session}"

    def start(self, order: str, cwd: Path, *, detached: bool = True, **options: object) -> None:
        """Starts a run. A second start would be a second run, so it looks before each."""
        prompt, lives = f"<{self.name}> <order {order}>", self._lives()
        self._detached = detached
        while not self._has_heard(prompt):
            if detached:
                body = {"prompt": prompt, "id": self.session, "cwd": str(cwd), "options": options}
                reply = self._product.attempt("/api/sessions", body)
                assert not reply or reply[0] < 400 or FULL_DISK.search(str(reply)), reply
            else:
                flags = [f"--session={self.session}", f"-C{cwd}", *_flags(options)]
                done = self._live("run", *flags, prompt, life=next(lives))
                assert done.code != 2 or FULL_DISK.search(done.stderr), done.stderr

    def fire(self, loop: str) -> bool:
        """Delivers a webhook. False means that the full disk kept its run from starting."""
        body = {"piece": f"<{self.name}>"}
        signature = hmac.new(WEBHOOK_SECRET.encode(), json.dumps(body).encode(), "sha256")
        signed = {"X-Hub-Signature-256": f"sha256={signature.hexdigest()}"}
        self._product.ask(f"/hooks/{loop}", body, signed)
        self._seen.deliveries[loop] += 1
        while True:
            (firing,) = self._product.ask(f"/api/loops/{loop}/history?limit=1")
            if firing["session"]:
                self.session = firing["session"]
                return True
            if firing["outcome"] not in ("queued", "checking"):
                assert FULL_DISK.search(firing["text"]), f"it did not start: {firing}"
                self._product.ask(f"/api/loops/{loop}/resume", {})
                self._counts["firings that failed on the full disk"] += 1
                return False
            self._product.pause(LOOK_SECONDS)

    def steer(self) -> None:
        """Sends a keyed message until a daemon accepts it, and sometimes once more."""
        text = f"[steer {self.name}.{len(self._steers)}]"
        self._product.pause(self.chance.uniform(0, 1))
        for _ in range(1 + (self.chance.random() < 0.3)):
            self._product.ask(f"{self._path}/messages", {"text": text, "key": text})
        self._steers.append(text)

    def halted(self) -> str | None:
        """How the run has ended, or "asking", or None while it goes on."""
        result = self._result()
        if result["status"] == "failed" and self._resume_by_hand(result["text"]):
            return None
        if result["questions"]:
            return "asking"
        return result["status"] if result["status"] in ("completed", "failed", "stopped") else None

    def see_out(self) -> str:
        """Waits for the run's end, and helps only where the manual says that a user must."""
        lives = self._lives()
        while True:
            # Read first: a steer that was heard by then is part of the run that is seen next.
            heard = all(self._seen.heard[text] for text in self._steers)
            if not self._detached:
                self._live("resume", self.session, life=next(lives))
            result = self._result()
            status, text = result["status"], result["text"]
            if status == "completed" and heard:
                return status
            for question in result["questions"]:
                if question["kind"] != "unknown-outcome":
                    return f"asking: {question['text']}"
                self._answer(question)
            if status in ("failed", "stopped", "limit") and not self._resume_by_hand(text):
                return f"{status}: {text}"

    def finish(self, owed: dict[str, int]) -> Piece:
        """Sees the run out, and adds it and its exports to the evidence."""
        status, exports = self.see_out(), self._seen.texts["export"]
        for format in (self.chance.choice(EXPORT_FORMATS), "jsonl"):
            text = self.command("export", self.session, f"--format={format}").stdout
            exports[f"the {format} export of {self.name}"] = text
        events = [json.loads(line) for line in text.splitlines()[1:]]
        piece = Piece(self.name, status, events, owed, self._steers, self._detached)
        self._seen.pieces.append(piece)
        assert status == "completed", status
        return piece

    def command(self, *arguments: str) -> Output:
        """Runs a command that has to succeed."""
        done = self.insist(*arguments, kills=False)
        assert done.code == 0, f"treadle {' '.join(arguments)}: {done.stderr}"
        return done

    def insist(self, *arguments: str, kills: bool = True, check: str = "") -> Output:
        """Gives a command again after each kill or full disk. `check` names one that it runs."""
        lives = self._lives()
        while True:
            done = self._live(*arguments, life=next(lives) if kills else PATIENCE_SECONDS)
            if done.code > 0 and FULL_DISK.search(done.stderr):
                self._counts["commands given again after the full disk"] += 1
                self._seen.asked_again[check] += 1
                self._product.pause(LOOK_SECONDS)
            elif not (done.killed and kills):
                return done
            # A merge that was killed as it refused is over, so the next is a new one.
            self._seen.asked_again[check] += done.killed and "` failed: " in done.stderr

    def events(self) -> list[Json]:
        while not (reply := self._product.attempt(f"{self._path}/events?follow=false")):
            pass
        stream = reply[1] if reply[0] == 200 else ""
        return [json.loads(line) for line in re.findall("^data: (.*)$", stream, re.MULTILINE)]

    def inbox(self) -> list[str]:
        items = self._product.ask("/api/inbox")
        return [item["text"] for item in items if item["session"] == self.session]

    def waited(self) -> float:
        """The seconds for which the run has waited for its provider, by its log."""
        notes = (event.get("value") for event in self.events() if event.get("topic") == "outage")
        return max((note["waited"] for note in notes if note), default=0)

    def _result(self) -> Json:
        self._product.pause(LOOK_SECONDS)
        return self._product.ask(f"{self._path}/result")

    def _has_heard(self, prompt: str) -> bool:
        return any(event.get("text") == prompt for event in self.events())

    def _lives(self) -> Iterator[float]:
        for number in count():
            life = self.chance.expovariate(1 / LIFE_SECONDS) * LIFE_GROWTH**number
            yield min(life, PATIENCE_SECONDS)

    def _live(self, *arguments: str, life: float) -> Output:
        self._product.pause(0)
        done = self._product.run(*arguments, life=life)
        kind = "foreground runs" if arguments[0] in ("run", "resume") else f"{arguments[0]}s"
        self._counts.update({f"kills of {kind}": 1} if done.killed else {})
        return done

    def _resume_by_hand(self, text: str) -> bool:
        """A run in the foreground gives an outage ten minutes. Any run may fail on a full disk."""
        if not self._detached and "HTTP 503" in text:
            self._counts["foreground runs resumed after an outage"] += 1
            return True
        if not FULL_DISK.search(text):
            return False
        if not self._detached or self._product.attempt(f"{self._path}/resume", {}):
            self._counts["runs resumed by hand after the full disk"] += 1
        return True

    def _answer(self, question: Json) -> None:
        """A keeper that finds no room for its status leaves a question, and the user looks."""
        token = TOKEN.search(question["text"])
        answer = "done" if token and token[1] in self._seen.effects else "not-done"
        body = {"answer": answer, "question": question["id"]}
        if (reply := self._product.attempt(f"{self._path}/answer", body)) and reply[0] == 200:
            self._counts["questions about an unknown outcome"] += 1


def _flags(options: dict[str, object]) -> Iterator[str]:
    for name, value in options.items():
        yield f"--{name}" if value is True else f"--{name}={value}"
