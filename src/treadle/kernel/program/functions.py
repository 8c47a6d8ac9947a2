"""What a cell can call. Each is a request to the runner, which holds the keys and the grant."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any

from .link import CallError, Message, RunnerLink, encode

AT_ONCE = 16
MOST_AT_ONCE = 64
# The runner holds an answer many times over, as it logs, masks and prints it.
MAX_FINAL_BYTES = 16_000_000


class Final(BaseException):
    """Ends the cell, past any `except Exception`."""

    def __init__(self, value: object) -> None:
        self.is_json = not isinstance(value, str)
        self.text = value if isinstance(value, str) else encode(value).decode().rstrip()
        if len(self.text[: MAX_FINAL_BYTES + 1].encode(errors="replace")) > MAX_FINAL_BYTES:
            raise ValueError(
                f"an answer can have {MAX_FINAL_BYTES:,} bytes at most; "
                "write it to a file, and give `final` the path"
            )


class Functions:
    def __init__(self, link: RunnerLink) -> None:
        self._link = link

    def names(self) -> dict[str, Any]:
        own = (self.llm, self.llm_map, self.agent, self.agent_map, self.final, CallError)
        return {each.__name__: each for each in own} | {"tools": Tools(self)}

    def llm(self, prompt: str, schema: Any = None, model: str | None = None) -> Any:
        """A model's answer: text, or a value that fits the JSON Schema. Raises CallError."""
        return _raised(self.llm_map([prompt], schema, model)[0])

    def llm_map(
        self,
        prompts: Iterable[str],
        schema: Any = None,
        model: str | None = None,
        at_once: int = AT_ONCE,
    ) -> list[Any]:
        """The answers in order. A CallError stands for each that failed."""
        each = ({"prompt": p, "schema": schema, "model": model} for p in _several(prompts))
        return self.gather("llm", each, at_once)

    def agent(
        self, task: str, data: Any = None, model: str | None = None, read_only: bool = False
    ) -> Any:
        """What a child session, whose `input` is `data`, gives to `final`, or else its report."""
        return _raised(self.agent_map([task], [data], model, read_only)[0])

    def agent_map(
        self,
        tasks: str | Iterable[str],
        data: Iterable[Any] | None = None,
        model: str | None = None,
        read_only: bool = False,
        at_once: int = AT_ONCE,
    ) -> list[Any]:
        """A child for each task and its item of `data`. One task alone serves all the items."""
        items = None if data is None else list(_several(data))
        listed = [tasks] * len(items or ()) if isinstance(tasks, str) else list(tasks)
        if items is None:
            items = [None for _ in _several(tasks if isinstance(tasks, str) else listed)]
        if len(items) != len(listed):
            raise ValueError(f"there are {len(listed)} tasks and {len(items)} items of data")
        each = (
            {"task": task, "data": items[n], "model": model, "read_only": read_only}
            for n, task in enumerate(listed)
        )
        return self.gather("agent", each, at_once)

    def final(self, value: object) -> None:
        """Ends the cell, with this text or JSON value as the run's answer."""
        raise Final(value)

    def gather(self, kind: str, requests: Iterable[Message], at_once: int = 1) -> list[Any]:
        """Sends the requests, and returns their values in order.

        It takes each only when it can be sent, so a generator costs little memory.
        """
        if not 1 <= at_once <= MOST_AT_ONCE:
            raise ValueError(f"at_once must be from 1 to {MOST_AT_ONCE}")
        replies: SimpleQueue[Message] = SimpleQueue()
        values: dict[int, Any] = {}
        unanswered: set[int] = set()

        def collect() -> None:
            reply = replies.get()
            values[reply["number"]] = _value(reply)
            unanswered.remove(reply["number"])

        try:
            for request in requests:
                unanswered.add(self._link.ask(kind, request, replies))
                if len(unanswered) == at_once:
                    collect()
            while unanswered:
                collect()
        finally:
            for number in unanswered:
                self._link.forget(number)
        return [values[number] for number in sorted(values)]

    def call(self, kind: str, request: Message) -> Any:
        return _raised(self.gather(kind, [request])[0])


class Tools:
    """tools.NAME(argument=...) returns that tool's text, or raises CallError."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._turn = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(*unnamed: object, **arguments: object) -> Any:
            if unnamed:
                raise TypeError(f"tools.{name} takes its arguments by name")
            with self._turn:
                return self._functions.call("tool", {"name": name, "arguments": arguments})

        return call


def _several(items: Iterable[Any]) -> Iterable[Any]:
    if isinstance(items, str):
        raise TypeError("a list is needed here: one string would make a call for each character")
    return items


def _value(reply: Message) -> Any:
    if reply["is_error"]:
        return CallError(reply["text"])
    # A hook may have added words after the value.
    return json.JSONDecoder().raw_decode(reply["text"])[0] if reply["is_json"] else reply["text"]


def _raised(value: Any) -> Any:
    if isinstance(value, CallError):
        raise value
    return value
