"""The provider: it serves the model's moves, fails now and then, and notes what it is sent."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from soak import moves
from soak.evidence import Evidence, Exchange
from soak.moves import NOT_RUN, PRIED, RAN, TOKEN, Position
from treadle.testing import Failure, Request, ScriptedModel, Turn, fail

# The scripted model holds a request to the rules of the real model that it names.
MODEL = "anthropic/claude-sonnet-5-5"
RATE_LIMITED = 0.06
CUT = 0.08
STEER = re.compile(r"\[steer \S+\]")
REPLY = re.compile(r"reply_(\d+)")


class Script:
    def __init__(self, model: ScriptedModel, seen: Evidence, seed: int, counts: Counter[str]):
        self._model, self._seen, self._counts = model, seen, counts
        # The pieces for which the provider is down, whatever it is for the others.
        self.shut_out: set[str] = set()
        self._chance, self._lock = random.Random(seed), threading.Lock()
        self._replies = count()
        self._cut: set[tuple[str, int]] = set()
        self._down_until = self._outage_due = 0.0

    def go_down(self, seconds: float) -> None:
        """Every request gets a 503 for this long, from the next one on."""
        self._outage_due = seconds

    def expect(self, piece: str, meanwhile: Callable[[Request], None] | None = None) -> None:
        """Serves a piece of work. `meanwhile` is called while the model thinks."""

        def answer(request: Request) -> Turn | Failure:
            if meanwhile:
                meanwhile(request)
            with self._lock:
                return self._answer(Position.of(piece, request), request)

        self._model.respond(answer, when=f"<{piece}>")

    def _answer(self, at: Position, request: Request) -> Turn | Failure:
        exchange = _exchange(at, request)
        if self._is_down() or at.piece in self.shut_out:
            self._counts["requests in an outage"] += 1
            self._seen.exchanges.append(exchange._replace(in_outage=True))
            return fail(503)
        self._listen(request)
        number, turn = next(self._replies), moves.reply(at, request)
        self._seen.exchanges.append(exchange._replace(reply=number))
        if isinstance(turn, Failure):
            return turn
        turn, luck = _numbered(turn, number), self._chance.random()
        if luck < RATE_LIMITED:
            self._counts["rate limits"] += 1
            return fail(429, headers={"Retry-After": "0.1"})
        # The scripted model cuts each step of a script once at most.
        if luck < RATE_LIMITED + CUT and (at.piece, request.step) not in self._cut:
            self._cut.add((at.piece, request.step))
            self._counts["cut streams"] += 1
            return turn.cut_once(cleanly=self._chance.random() < 0.5)
        return turn

    def _is_down(self) -> bool:
        if self._outage_due:
            self._down_until, self._outage_due = time.monotonic() + self._outage_due, 0.0
        return time.monotonic() < self._down_until

    def _listen(self, request: Request) -> None:
        said = " ".join(each.text for each in request.messages if each.role == "user")
        steers = STEER.findall(said)
        # A briefing recalls what the user has said, so there only the log can show one twice.
        is_briefed = {"plan", "choose", "verdict"} & set(request.tools)
        self._seen.heard |= Counter(set(steers) if is_briefed else steers)
        commands = {each.id: each.arguments for each in request.calls if each.name == "bash"}
        for result in request.messages:
            token = TOKEN.search(commands.get(result.call_id, ""))
            if token and (RAN.search(result.text) or NOT_RUN.search(result.text)):
                self._seen.told[token[1]] = not NOT_RUN.search(result.text)


def _numbered(turn: Turn, number: int) -> Turn:
    """Marks a reply, so that a later request shows which request it goes on from."""
    calls = tuple(replace(each, id=f"reply_{number}_{n}") for n, each in enumerate(turn.calls))
    is_prose = turn.text.endswith(".")
    return replace(turn, calls=calls, text=turn.text + f" (reply_{number})" * is_prose)


def _exchange(at: Position, request: Request) -> Exchange:
    replies = [each for each in request.messages if each.role == "assistant"]
    marks = [each.calls[0].id if each.calls else each.text for each in replies[-1:]]
    follows = REPLY.search("".join(marks))
    return Exchange(
        at.piece,
        at.worker,
        at.order,
        follows=int(follows[1]) if follows else None,
        reply=None,
        digests=tuple(block.digest for block in request.blocks),
        body=json.dumps(request.body),
        signed=any(block.signature for block in request.blocks),
        dropped=tuple(request.outcome.dropped),
        pried=any(PRIED in result for result in request.tool_results),
    )
