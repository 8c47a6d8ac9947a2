"""Running git for our own ends: with no prompt and no hook."""

import asyncio
import fcntl
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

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
# These say who the user is. Git's other variables could point it at another repository.
PASSED_ON = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
LOCK_POLL_SECONDS = 0.01
# How often one who waits for a lock looks whether its holder is suspended.
SUSPENDED_SECONDS = 1.0

T = TypeVar("T")
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class GitError(UsageError):
    """Git is missing, or would not do what it was asked."""


class LockHeld(GitError):
    """Another process has held a lock for longer than the caller would wait."""


class Blob(NamedTuple):
    mode: str
    id: str


class Git(Struct, frozen=True):
    folder: Path
    env: Mapping[str, str] = {}
    config: Mapping[str, str] = {}
    # Locks that git inherits, so that they last as long as it does, even if we are killed.
    locks: Sequence[int] = ()

    def run(
        self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,), seconds: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        env = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k.startswith(PASSED_ON)}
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

    def with_env(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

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


def tree_changes(git: Git, old: str, new: str) -> dict[str, tuple[Blob | None, Blob | None]]:
    """What each path that differs is in the two trees or commits."""
    fields = git.fields("diff-tree", "-z", "-r", "--no-renames", old, new)
    changes = {}
    for line, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, kind = line.removeprefix(":").split()
        before = None if kind == "A" else Blob(old_mode, old_id)
        changes[path] = before, None if kind == "D" else Blob(new_mode, new_id)
    return changes


def edited_tree(git: Git, tree: str | None, edits: Mapping[str, Blob | None]) -> str:
    """The id of that tree, or of an empty one, with these files put in or taken out."""
    with tempfile.TemporaryDirectory() as scratch:
        git = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
        git.run("read-tree", tree or "--empty")
        gone = joined(f"0 {tree}\t{path}" for path, blob in edits.items() if tree and not blob)
        put = joined(f"{blob.mode} {blob.id}\t{path}" for path, blob in edits.items() if blob)
        git.run("update-index", "-z", "--index-info", input=gone + put)
        return git.text("write-tree")


def checkout_of(folder: Path) -> Path | None:
    folders = (folder, *folder.parents)
    return next((each for each in folders if os.path.exists(each / ".git")), None)


async def interruptible(work: Callable[[], T]) -> T:
    """Runs it in a thread. Once the caller is cancelled, it gives up waiting for any lock."""
    token = _cancelled.set(cancelled := threading.Event())
    try:
        return await asyncio.to_thread(work)
    finally:
        cancelled.set()
        _cancelled.reset(token)


def raise_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise GitError("the work was interrupted")


@contextmanager
def locked(path: Path, *, shared: bool = False, seconds: float = float("inf")) -> Iterator[int]:
    """Waits for the lock. It ends with the last process that has the descriptor.

    Raises `LockHeld` after `seconds`, or once the holder is seen to be suspended.
    """
    # Git makes its own files readable to all, so the folders around them are private.
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        _wait(path, file.fileno(), fcntl.LOCK_SH if shared else fcntl.LOCK_EX, seconds)
        # The file names its holder. A full disk must not stop whoever has come to free it.
        with suppress(OSError):
            file.truncate(0)
            file.write(b"" if shared else b"%d" % os.getpid())
        try:
            yield file.fileno()
        finally:
            file.truncate(0)


def _wait(path: Path, descriptor: int, kind: int, seconds: float) -> None:
    """It polls, since nothing interrupts a thread that waits in `flock`."""
    began = asked = time.monotonic()
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        raise_if_cancelled()
        if (now := time.monotonic()) - began >= seconds:
            raise LockHeld(f"another process is using {path.parent}", "Try again when it is done.")
        if now - asked >= SUSPENDED_SECONDS:
            asked, holder = now, path.read_text()
            if holder.isdigit() and _is_suspended(holder):
                why = f"process {holder} is suspended while it uses {path.parent}"
                raise LockHeld(why, "Let it go on, or end it.")
        time.sleep(LOCK_POLL_SECONDS)


def _is_suspended(pid: str) -> bool:
    with suppress(OSError):
        if os.path.isdir("/proc/self"):
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
        else:
            asking = ["ps", "-o", "stat=", "-p", pid]
            state = subprocess.run(asking, capture_output=True, check=False).stdout
        return state.lstrip().startswith(b"T")
    return False
