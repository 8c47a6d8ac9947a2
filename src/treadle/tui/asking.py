"""An open question, with the answers that it offers and the one that is highlighted."""

import time
from collections.abc import Awaitable, Callable

from treadle.core.events import Question
from treadle.runtime.questions import ALLOW, ALWAYS, DENY, DONE, NOT_DONE, SHORTHANDS
from treadle.tui.conversation import Block

# An Enter that comes sooner was meant for whatever was on the screen before.
READING_SECONDS = 0.4
CHECK = "I do not know. Check whether it happened before you go on."
LABELS = {
    "approval": {ALLOW: "Allow once", ALWAYS: "Always allow", DENY: "Deny"},
    "unknown-outcome": {DONE: "It happened", NOT_DONE: "It did not", CHECK: "Let the agent check"},
    "limit": {ALLOW: "Go on", DENY: "Stop"},
    "confirmation": {ALLOW: "Yes", DENY: "No"},
}
PROMPTS = {
    "approval": "or type a reason to deny",
    "unknown-outcome": "or type what to tell the agent",
    "ask": "or type your answer",
}


class Asking:
    def __init__(
        self,
        question: Question,
        settle: Callable[[str], Awaitable[object]],
        diff: str,
        asker: str,
        look: str = "",
    ) -> None:
        self._look = look or question.kind
        self.question = question
        self.settle = settle
        text = f"Sub-agent {asker} asks:\n{question.text}" if asker else question.text
        self.block = Block("question", text, diff=diff)
        unknown = question.kind == "unknown-outcome"
        self.answers = [*question.options, *([CHECK] if unknown else [])]
        # Nobody should vouch for an effect by pressing Enter out of habit.
        self.highlighted = len(self.answers) - 1 if unknown else 0
        self._shown_at = time.monotonic()

    @property
    def labels(self) -> list[str]:
        return [LABELS.get(self._look, {}).get(each, each) for each in self.answers]

    @property
    def prompt(self) -> str:
        if not self.answers:
            return "Type your answer"
        return f"Choose with ↑ ↓ and Enter, {PROMPTS.get(self._look, '')}".rstrip(", ")

    def predates(self, draft_begun_at: float) -> bool:
        """A draft that was begun before the question appeared is a steer, and no answer."""
        return self._shown_at <= draft_begun_at

    def answer_for(self, typed: str) -> str | None:
        """What Enter means with this text in the composer. None is no answer."""
        word = typed.strip().casefold()
        if not word:
            read = time.monotonic() - self._shown_at >= READING_SECONDS
            return self.answers[self.highlighted] if read and self.answers else None
        for number, answer in enumerate(self.answers, 1):
            short = self.question.kind != "ask" and answer in SHORTHANDS.get(word, ())
            if short or (word == str(number) and word not in self.answers):
                return answer
        return typed
