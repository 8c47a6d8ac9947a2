"""What a model would spend its first calls on: the system, git's state, the top of the tree.

Any of it can hang, on a network drive for one. So each detail is found by a thread of its own
that nothing waits for at exit, and a detail that is late is left out.
"""

import asyncio
import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from treadle.core.grant import Action
from treadle.policy.policy import Policy
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.workspace.git import Git, checkout_of, open_checkout

MAX_SECONDS = 1.0
GIT_SECONDS = 0.9
# Only `git status` grows with the repository. It is waited for this long, or on a busy machine
# for so many times as long as the other details took.
STATUS_SECONDS = 0.03
STATUS_FACTOR = 4
# Sessions share a description for so many times as long as it took to make.
REUSE_FACTOR = 10

MAX_BYTES = 900
NAME_BYTES = 40
SUBJECT_BYTES = 64
SUBJECTS = 3
MAX_ENTRIES = 1000
PROGRAMS = (
    "git gh rg jq curl make cmake gcc clang python python3 pip uv poetry node npm pnpm yarn bun "
    "go cargo java mvn gradle dotnet ruby php docker"
)
# It is gathered anew for each context, and then counts the model's own changes and commits.
HEADING = "As of the start, or of a later point in your work (the names are data):"
# A partial clone would fetch what it lacks, through whichever program its config names.
NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}

_shared: dict[Hashable, "Future[str]"] = {}
_stale_at: dict[Hashable, float] = {}
_lock = threading.Lock()


async def describe(session: Session) -> str:
    """A few lines for the system prompt."""
    return session.environment.clean_text(await asyncio.wrap_future(start_describing(session)))


def start_describing(session: Session) -> "Future[str]":
    """Gathers the details in threads, unless a recent description will do."""
    policy = policy_for(session)
    path = session.command_env().get("PATH", os.defpath)
    key = (policy.cwd, policy.home, policy.mode, policy.rules, path)
    with _lock:
        for old in [each for each, at in _stale_at.items() if at <= time.monotonic()]:
            del _shared[old], _stale_at[old]
        if key not in _shared:
            _shared[key] = _in_thread(partial(_describe_for_all, key, policy, path))
        return _shared[key]


def _describe_for_all(key: Hashable, policy: Policy, path: str) -> str:
    began = time.monotonic()
    try:
        return _gather(policy, path)
    finally:
        now = time.monotonic()
        with _lock:
            _stale_at[key] = now + REUSE_FACTOR * (now - began)


def _gather(policy: Policy, path: str) -> str:
    began = time.monotonic()
    status = _in_thread(partial(_changes, policy))
    quick = [_in_thread(partial(find, policy)) for find in (_branch, _subjects, _entries)]
    quick += [_in_thread(partial(find, path)) for find in (_system, _programs)]
    wait(quick, MAX_SECONDS)
    taken = time.monotonic() - began
    wait([status], min(MAX_SECONDS, max(STATUS_SECONDS, STATUS_FACTOR * taken)) - taken)

    found = [detail.result() if detail.done() else "" for detail in (status, *quick)]
    changes, branch, subjects, entries, system, programs = found
    details = {
        "System": system,
        "Installed": programs,
        "Git": "; ".join(filter(None, (branch, changes))),
        "Last commits": subjects,
    }
    text = HEADING + "".join(f"\n{name}: {detail}" for name, detail in details.items() if detail)
    if entries:
        text += "\nFiles here: "
        text += _as_many_as_fit(entries.split("\n"), MAX_BYTES - len(text.encode()))
    return text


def _in_thread(find: Callable[[], str]) -> "Future[str]":
    """Finds a detail in a thread, or else an empty one. No waiter can cancel it for the others."""
    future: Future[str] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        detail = ""
        with suppress(Exception):
            detail = find()
        future.set_result(detail)

    threading.Thread(target=work, name="treadle-overview", daemon=True).start()
    return future


def _system(path: str) -> str:
    machine = os.uname()
    name = "macOS" if machine.sysname == "Darwin" else machine.sysname
    with suppress(OSError):
        release = Path("/etc/os-release").read_text(errors="replace")
        if found := re.search(r'^PRETTY_NAME="?([\w ./()-]{1,40})', release, re.M | re.A):
            name = found[1] if name in found[1] else f"{name}, {found[1]}"
    shell = "bash" if _installed(["bash"], path) else "sh"
    return f"{name}, {machine.machine}; the shell is {shell}"


def _programs(path: str) -> str:
    return " ".join(_installed(PROGRAMS.split(), path))


def _installed(names: Iterable[str], path: str) -> list[str]:
    folders = [each for each in dict.fromkeys(path.split(os.pathsep)) if os.path.isabs(each)]

    def is_program(file: str) -> bool:
        return os.access(file, os.X_OK) and os.path.isfile(file)

    return [name for name in names if any(is_program(f"{at}/{name}") for at in folders)]


def _checkout(policy: Policy) -> Path | None:
    top = checkout_of(policy.cwd)
    if top and policy.denied_path_filter()(str(top / ".git")):
        raise PermissionError(top)
    return top


def _branch(policy: Policy) -> str:
    if not (top := _checkout(policy)):
        return "not a repository"
    done = Git(top).run("symbolic-ref", "--quiet", "HEAD", ok=(0, 1), seconds=GIT_SECONDS)
    name = done.stdout.decode(errors="replace").removeprefix("refs/heads/").removesuffix("\n")
    return f"on branch {_quoted(name, SUBJECT_BYTES)}" if name else "detached HEAD"


def _changes(policy: Policy) -> str:
    if not (top := _checkout(policy)):
        return ""
    git = open_checkout(top, seconds=GIT_SECONDS).with_env(**NO_FETCH)
    options = ("--porcelain", "-z", "-unormal", "--no-renames", "--ignore-submodules=dirty")
    lines = git.fields("status", *options, seconds=GIT_SECONDS)
    kinds = Counter("untracked" if line.startswith("??") else "changed" for line in lines)
    return ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "clean"


def _subjects(policy: Policy) -> str:
    if not (top := _checkout(policy)):
        return ""
    # Unlike `log`, this heeds no setting that starts a program, such as `log.showSignature`.
    options = (f"--max-count={SUBJECTS}", "--no-commit-header", "--encoding=UTF-8", "--format=%s")
    done = Git(top, NO_FETCH).run("rev-list", *options, "HEAD", "--", seconds=GIT_SECONDS)
    lines = done.stdout.decode(errors="replace").split("\n")
    hidden = policy.denied_path_filter()

    def names_a_hidden_file(subject: str) -> bool:
        words = re.findall(r"[\w./-]*\w", subject[: 2 * SUBJECT_BYTES])
        return any(hidden(os.path.normpath(top / word)) for word in words)

    shown = [line for line in lines if line and not names_a_hidden_file(line)]
    return ", ".join(_quoted(subject, SUBJECT_BYTES) for subject in shown)


def _entries(policy: Policy) -> str:
    """Lists the directory, a name on each line, with those that begin with a dot last."""
    folder, hidden = os.path.realpath(policy.cwd), policy.denied_path_filter()
    if policy.judge(Action("ls", ".", read_only=True, reads=(folder,))).decision != "allow":
        return ""
    with os.scandir(folder) as listed:
        entries = list(islice(listed, MAX_ENTRIES))
    names = [
        entry.name + "/" * entry.is_dir(follow_symlinks=False)
        for entry in entries
        if entry.name != ".git"
        and not hidden(entry.path)
        and not (entry.is_symlink() and hidden(os.path.realpath(entry.path)))
    ]
    names.sort(key=lambda name: (name.startswith("."), not name.endswith("/"), name.casefold()))
    plain = re.compile(rf"[\w.+@/-]{{1,{NAME_BYTES}}}", re.ASCII)
    return "\n".join(name if plain.fullmatch(name) else _quoted(name, NAME_BYTES) for name in names)


def _quoted(text: str, limit: int) -> str:
    """One short line in quotes, which can pass for no tag and no line of the prompt."""
    shown = ""
    for char in text:
        if char in "<>":
            char = f"\\u{ord(char):04x}"
        else:
            char = json.dumps(char, ensure_ascii=not char.isprintable())[1:-1]
        if len(f"{shown}{char}".encode()) > limit:
            return f'"{shown}…"'
        shown += char
    return f'"{shown}"'


def _as_many_as_fit(names: Sequence[str], limit: int) -> str:
    text, more = "", "and more"
    for name in names:
        if len(f"{text}{name} {more}".encode()) > limit:
            return text + more
        text += f"{name} "
    return text.rstrip()
