"""Runs cells one after another, until it is idle or asked to leave."""

from __future__ import annotations

import ast
import faulthandler
import json
import linecache
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from types import CoroutineType, ModuleType
from typing import Any

from .clock import CellClock
from .functions import Final, Functions
from .link import SOCKET, CallError, Message, RunnerLink
from .output import CELL_FILE, KEPT_BYTES, CapturedOutput, figures, short_traceback
from .saves import Saves

# A cell that takes this long, or makes a request, is followed by a save.
SLOW_SECONDS = 1.0
MAX_VARIABLES_LISTED = 100
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Kernel:
    def __init__(self, folder: Path, memory_mb: int, keeper: int) -> None:
        self._folder, self._memory_mb = folder, memory_mb
        self._clock = CellClock(lambda: bool(self.link.pending), keeper)
        self._clock.listen()
        cwd = os.getcwd()
        os.chdir(folder)
        Path(SOCKET).unlink(missing_ok=True)
        self.link: RunnerLink = RunnerLink(self._clock.stop)
        os.chdir(cwd)
        self._output = CapturedOutput()
        self._functions = Functions(self.link)
        # Pickle finds a cell's classes in this module.
        sys.modules["__main__"] = module = ModuleType("__main__")
        self._namespace = vars(module)
        self._namespace.update(self._functions.names())
        self._saves = Saves(folder, self._namespace)
        self._loop: Any = None
        self._input: str | None = None
        self._run_number: int | None = None
        sys.path.insert(0, "")
        metadata, self._notice = self._saves.load()
        self._call, self._saved_input = metadata.get("call"), metadata.get("input")
        if result := metadata.get("result"):
            self.link.cell, self.link.result = result["cell"], result

    def serve(self, idle_timeout: float) -> None:
        self.link.open()
        with suppress(Empty):
            while order := self.link.orders.get(timeout=idle_timeout):
                result = self._run(order)
                self._clock.stopped = False
                self.link.finish(result)

    def save(self, result: Message | None) -> None:
        self._saves.save({"call": self._call, "input": self._input, "result": result})

    def _run(self, order: Message) -> Message:
        if order["code"] and order.get("run") != self._run_number:
            self._run_number = order.get("run")
            # Without this save, an undo tells the model that the variables stay.
            with suppress(OSError, MemoryError):
                self.save(None)
                self._saves.keep(order["call"])
        began, self._call = time.monotonic(), order["call"]
        result: Message = {}
        said = ""
        try:
            with self._clock.limit(order["timeout"]):
                if order["input"] not in (None, self._input) and order["code"]:
                    self._load_input(order["input"])
                value = self._execute(order["code"])
                result["images"] = figures(value)
                said = _shown(value)
        except Final as final:
            result["final"] = {"text": final.text, "is_json": final.is_json}
        except BaseException as error:
            result["is_error"], said = True, self._explain(error, order["timeout"])
        parts = [self._notice, self._output.take().rstrip("\n"), said]
        self._notice = ""
        self._saves.write_names()
        costly = time.monotonic() - began >= SLOW_SECONDS or self.link.count
        if costly and not self._clock.stopped:
            try:
                self.save(None)
            except (OSError, MemoryError) as error:
                parts.append(f"[The variables could not be saved: {error!r}]")
        return {**result, "text": "\n".join(filter(None, parts)), "variables": self._listing()}

    def _explain(self, error: BaseException, timeout: float) -> str:
        why = ""
        if isinstance(error, KeyboardInterrupt):
            why = f"Timed out after {timeout:g} s." if self._clock.timed_out else "Stopped."
        elif isinstance(error, MemoryError):
            why = f"The kernel's limit is {self._memory_mb:,} MB."
        return short_traceback(error) + (f"\n[{why} The variables are kept.]" if why else "")

    def _execute(self, code: str) -> Any:
        name = f"{CELL_FILE}{self._call}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = ast.parse(code, name)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        defined = [each for each in tree.body if isinstance(each, DEFINITIONS)]
        before = {each.name: self._namespace.get(each.name) for each in defined}
        try:
            self._evaluate(tree, name, "exec")
        finally:
            for each in defined:
                if (made := self._namespace.get(each.name)) is not before[each.name]:
                    self._saves.definitions[each.name] = (made, ast.unparse(each))
        if isinstance(last, ast.Expr):
            return self._evaluate(ast.Expression(last.value), name, "eval")
        return None

    def _evaluate(self, tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self._namespace)
        if not (isinstance(value, CoroutineType) and value.cr_code is code):
            return value
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            # An interrupted cell must not go on inside the next one that awaits.
            task.cancel()

    def _load_input(self, id: str) -> None:
        try:
            copy = self._folder / self._functions.call("input", {})
        except CallError as error:
            # The cell may have no use for it.
            self._notice = f"{self._notice}\n[{error}]".strip()
            return
        with copy.open("rb") as file:
            copy.unlink()
            about = json.loads(file.readline())
            size = os.fstat(file.fileno()).st_size - file.tell()
            text = file.read(size).decode()
        given = {"input": json.loads(text) if about["is_json"] else text}
        given["input_files"] = {name: slice(*span) for name, span in about["files"].items()}
        # A name that a cell has put to another use keeps that use across a restart.
        taken = self._saves.variables() if id == self._saved_input else {}
        self._namespace.update({name: v for name, v in given.items() if name not in taken})
        self._saves.given.update(given)
        self._input = id

    def _listing(self) -> str:
        variables = list(self._saves.variables().items())[-MAX_VARIABLES_LISTED:]
        return ", ".join(f"{name}: {_kind(value)}" for name, value in variables)


def _kind(value: Any) -> str:
    sized = type(value) in (str, bytes, list, tuple, dict, set)
    return f"{type(value).__name__}[{len(value)}]" if sized else type(value).__name__


def _shown(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) and len(value) > KEPT_BYTES else repr(value)
    if len(text) <= KEPT_BYTES:
        return text
    return f"{text[:KEPT_BYTES]}\n[{len(text) - KEPT_BYTES:,} more characters are left out.]"


def main(folder: str, key: str, memory_mb: str, idle_timeout: str) -> None:
    keeper = os.dup(1)
    faulthandler.enable(keeper, all_threads=False)
    # Where the system refuses this, a lower limit is in force or none can be.
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory_mb) << 20, hard))
    kernel = Kernel(Path(folder), int(memory_mb), keeper)
    os.write(keeper, f"listening {key}\n".encode())
    try:
        kernel.serve(float(idle_timeout))
        # With the last result on disk, a successor can tell whether a cell has run.
        kernel.save(kernel.link.result)
        os.write(keeper, f"last {kernel.link.cell}\nclosed {key}\n".encode())
    finally:
        # What the cells left running goes with the kernel.
        os.killpg(0, signal.SIGKILL)
