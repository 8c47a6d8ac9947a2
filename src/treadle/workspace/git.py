"""Running git for our own ends: with no prompt, no hook and none of the caller's GIT_ variables."""

import fcntl
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from treadle.core.errors import UsageError

# Each of these would have git start a program that a config names, or one that outlives it.
QUIET = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}


class GitError(UsageError):
    """Git is missing, or would not do what it was asked."""


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    # Locks that git inherits, so that they last as long as it does, even if we are killed.
    locks: Sequence[int] = ()

    def run(
        self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,), seconds: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        settings = QUIET | dict(self.config)
        env |= {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        for place, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *args],
                input=input,
                capture_output=True,
                env=env | dict(self.env),
                pass_fds=self.locks,
                # Ctrl-C is ours to handle, and must not cut git off in mid-write.
                start_new_session=True,
                timeout=seconds,
                check=False,
            )
        except FileNotFoundError:
            raise GitError("git is not installed", "Install git 2.38 or newer.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} took over {seconds:g} s in {self.folder}") from None
        if done.returncode not in ok:
            raise GitError(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done

    def text(self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, input=input, ok=ok).stdout).removesuffix("\n")

    def fields(
        self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,), seconds: float | None = None
    ) -> list[str]:
        """The output of a command that was given `-z`."""
        output = self.run(*args, input=input, ok=ok, seconds=seconds).stdout
        return os.fsdecode(output).split("\0")[:-1]


def joined(fields: Iterable[str]) -> bytes:
    """The input of a command that was given `-z`."""
    return os.fsencode("".join(f"{each}\0" for each in fields))


def checkout_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Waits for the lock. It ends with the last process that has the descriptor."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()
