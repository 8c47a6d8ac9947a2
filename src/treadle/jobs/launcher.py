"""Starts the fork helper, and sends it a runner's requests for keepers."""

import asyncio
import marshal
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

# The package's own `__init__` is passed over, so that the helper loads only what a keeper needs.
BOOTSTRAP = """\
import sys
sys.modules["treadle"] = package = type(sys)("treadle")
package.__path__ = sys.argv[1:2]
sys.path += sys.argv[2:]
from {} import serve
serve()"""
# Some builds of Python cannot start without these. The helper gets no other variable.
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def serving(module: str, *libraries: str) -> list[str]:
    """Builds the command that calls a module's `serve`, with the standard library and these."""
    specs = filter(None, map(find_spec, libraries))
    folders = [Path(__file__).parents[1], *(Path(each.origin or "").parents[1] for each in specs)]
    program = BOOTSTRAP.format(module)
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", program, *map(str, folders)]


class Launch(Struct, frozen=True):
    """What to run. It reaches the keeper through a pipe, and is never written to disk."""

    argv: Sequence[str]
    cwd: Path | str
    env: Mapping[str, str]
    # Seconds until the keeper ends the command. It lapses when the command's first process exits.
    timeout: float | None = None
    # Whether `Job.send` feeds the standard input. Otherwise that is the null device.
    stdin: bool = False
    # The shell command that `argv` runs, if it runs one.
    command: str = ""

    def __repr__(self) -> str:
        """Leaves out the environment, which may hold secrets."""
        return f"Launch({self.argv!r}, {self.cwd!r})"


class Launcher:
    def __init__(self) -> None:
        self._helper: subprocess.Popen[bytes] | None = None
        self._unsent = bytearray()

    def request(self, folder: str, launch: Launch) -> None:
        """Asks for a keeper, without waiting. A request dies with the helper that had it."""
        if self._helper is None or self._helper.poll() is not None:
            self.close()
            self._start()
        argv = [os.fsencode(argument) for argument in launch.argv]
        cwd = os.fsencode(os.path.abspath(launch.cwd))
        env = {os.fsencode(name): os.fsencode(value) for name, value in launch.env.items()}
        request = marshal.dumps((folder, argv, cwd, env, launch.timeout, launch.stdin))
        self._unsent += len(request).to_bytes(4) + request
        self._flush()

    @property
    def busy(self) -> bool:
        """Whether a living helper has yet to be handed some request."""
        return bool(self._unsent) and self._helper is not None and self._helper.poll() is None

    def close(self) -> None:
        if self._helper is not None:
            self._loop.remove_writer(self._pipe)
            os.close(self._pipe)
            self._unsent.clear()
            self._helper.kill()
            self._helper.wait()
            self._helper = None

    def _start(self) -> None:
        requests, pipe = os.pipe()
        try:
            self._helper = subprocess.Popen(
                serving("treadle.jobs.helper"),
                stdin=requests,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in LOADER_VARIABLES if name in os.environ},
                start_new_session=True,
            )
        except OSError:
            os.close(pipe)
            raise
        finally:
            os.close(requests)
        os.set_blocking(pipe, False)
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._pipe, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self._pipe, self._flush)
        else:
            self._loop.remove_writer(self._pipe)
