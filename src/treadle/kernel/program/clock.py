"""Interrupts a cell that is stopped or out of time. Waiting for the runner takes no time."""

from __future__ import annotations

import faulthandler
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.1
# A cell that has not heeded its timeout by then takes the kernel with it.
GRACE_SECONDS = 5.0


class CellClock:
    def __init__(self, waiting: Callable[[], bool], complaints: int) -> None:
        self.stopped = self.timed_out = False
        self._waiting = waiting
        self._complaints = complaints
        self._left = 0.0
        self._interruptible = False
        self._running = threading.Event()
        self._lock = threading.Lock()
        self._main = threading.get_ident()
        threading.Thread(target=self._tick, daemon=True).start()

    def stop(self) -> None:
        self.stopped = True
        signal.pthread_kill(self._main, signal.SIGINT)

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        with self._lock:
            self._left, self.timed_out = seconds, False
            self._arm()
            self._running.set()
        try:
            self.listen()
            self._interruptible = True
            if self.stopped:
                raise KeyboardInterrupt
            yield
        finally:
            self._interruptible = False
            with self._lock:
                self._running.clear()
                faulthandler.cancel_dump_traceback_later()

    def listen(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        if self._interruptible:
            self._interruptible = False
            raise KeyboardInterrupt

    def _arm(self) -> None:
        # This timer needs no interpreter lock, so it also ends a cell that is stuck in C.
        seconds = self._left + GRACE_SECONDS
        faulthandler.dump_traceback_later(seconds, file=self._complaints, exit=True)

    def _tick(self) -> None:
        while self._running.wait():
            began = time.monotonic()
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not self._running.is_set() or self.timed_out:
                    continue
                if not self._waiting():
                    self._left = max(0, self._left - (time.monotonic() - began))
                self._arm()
                if not self._left:
                    self.timed_out = True
                    signal.pthread_kill(self._main, signal.SIGINT)
