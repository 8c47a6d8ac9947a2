"""The git folder that a worktree's confined commands have in place of the repository's.

It has objects of its own, a copy of the refs, and a copy of the worktree's index, HEAD and the
like. `refresh` brings it up to date before a command. `publish` then takes to the real repository
the objects, the worktree's branch and the worktree's own files, in that order, and nothing else.

Both compare each side with a record of the last exchange, so either can be repeated after a crash.
Commands can write anything here. So git never runs in it, and no link in it is followed.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.util.untrusted import UntrustedFolder
from treadle.workspace.git import Git, GitError
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import private_objects

NAME = "private-git"
ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
SYMBOLIC = "ref: "
# The user's stash, and what belongs to the user's checkout alone.
NOT_GIVEN = ("refs/stash", "refs/bisect/", "refs/worktree/", "refs/rewritten/")
# Of the worktree's own folder, these are shown as they are, and commands cannot change them.
FIXED = ("commondir", "gitdir", "config.worktree", "locked")
NOT_COPIED = (*FIXED, "HEAD", "modules", "config", "hooks")
# Of the real repository: these hold, by worktree, the commits that commands made off its branch.
KEPT = "refs/treadle/kept/"
# Fails on a missing object, except one that a partial clone can fetch.
WALK = ("rev-list", "--quiet", "--objects", "--missing=allow-promisor")

Stamp = tuple[int, int, int]


class LastExchange(Struct):
    """What both sides had at the last exchange."""

    branch: str = ""
    head: str = ""
    # Each of the worktree's own files, as it was in the real folder and in the private one.
    files: dict[bytes, tuple[Stamp, Stamp]] = {}


class PrivateGit(Struct, frozen=True):
    folder: Path
    # The worktree's branch, in full.
    ref: str
    # The real `.git/worktrees/NAME`.
    real_own: Path

    @property
    def _kept(self) -> str:
        return kept_refs(self.folder.parent.name)

    @property
    def real_common(self) -> Path:
        return self.real_own.parent.parent

    # The sandbox mounts these three one inside the other, so that commands can rename none.
    @property
    def common(self) -> UntrustedFolder:
        return UntrustedFolder(self.folder / "common")

    @property
    def worktrees(self) -> UntrustedFolder:
        return UntrustedFolder(self.folder / "worktrees")

    @property
    def own(self) -> UntrustedFolder:
        return UntrustedFolder(self.folder / "own")

    def refresh(self, borrowed: Path) -> None:
        """Brings it up to date for a command, which sees the real objects at `borrowed`."""
        with self._exchange() as (git, record):
            for each in (self.common, self.worktrees, self.own):
                each.top.mkdir(exist_ok=True)
                each.drop_links()
            self._publish(git, record)
            self.common.make("refs")
            self._put(self.common, "objects/info/alternates", os.fsencode(f"{borrowed}\n"))
            self._put(self.common, "HEAD", (self.real_common / "HEAD").read_bytes())
            # To git the user's hidden checkout looks emptied, and nothing may commit that.
            self.common.remove("index")
            self.common.make("index.lock")
            self._give_refs(git, record)
            self._give_files(record)

    def publish(self) -> list[str]:
        """Takes commands' work to the real repository. Returns remarks on what was not taken."""
        if not self._record_path.exists():
            return []
        with self._exchange() as (git, record):
            return self._publish(git, record)

    def keep_other_work(self) -> list[tuple[str, str]]:
        """Gives a lasting ref to each branch and stash entry that only commands have.

        Returns their names and commits.
        """
        if not self._record_path.exists():
            return []
        with self._exchange() as (git, record):
            self._publish(git, record)
            given, kept = _parsed(UntrustedFolder(self.folder).read("given")), []
            tips = [
                (name.removeprefix("refs/heads/"), id)
                for name, id in self._private_refs().items()
                if name.startswith("refs/heads/") and name not in given
            ]
            stashed = re.findall(r"(?m)^\w+ (\w+) ", _text(self.common.read("logs/refs/stash")))
            for name, id in [*tips, *(("stash", id) for id in stashed)]:
                if _keep(git, self._kept, id, record.branch):
                    kept.append((name, id))
            return kept

    @property
    def _record_path(self) -> Path:
        return self.folder / "record"

    @contextmanager
    def _exchange(self) -> Iterator[tuple[Git, LastExchange]]:
        with locked(self.folder / "lock") as lock:
            saved = UntrustedFolder(self.folder).read("record")
            record = LastExchange()
            with suppress(msgspec.DecodeError):
                record = msgspec.msgpack.decode(saved or b"", type=LastExchange)
            yield Git(self.real_common, {"GIT_DIR": str(self.real_common)}, locks=(lock,)), record
            if (now := msgspec.msgpack.encode(record)) != saved:
                UntrustedFolder(self.folder).write("record", now)

    def _publish(self, git: Git, record: LastExchange) -> list[str]:
        if not record.head:
            return []
        # What names objects is read first, so that a job which is still at work has written them.
        refs, head = self._private_refs(), _text(self.own.read("HEAD"))
        stamps = _stamps(self.own)
        known = {os.fsdecode(name): pair[1] for name, pair in record.files.items()}
        changed = {n: self.own.read(n) for n, stamp in stamps.items() if known.get(n) != stamp}
        private_objects.move_all(self.common, git)
        remarks = [*self._take_branch(git, record, refs), *self._put_back(git, record, refs)]
        self._take_head(git, record, head, refs)
        real = UntrustedFolder(self.real_own)
        for name in known.keys() - stamps.keys():
            real.remove(name, keep=0)
            del record.files[os.fsencode(name)]
        # A split index needs the others.
        for name, data in sorted(changed.items(), key=lambda item: item[0] == "index"):
            if data is not None and self._is_harmless(git, name, data):
                written = real.write(name, data, stamps[name][0])
                record.files[os.fsencode(name)] = _stamp(written), stamps[name]
            else:
                # The next command gets the real one again.
                record.files.pop(os.fsencode(name), None)
        return remarks

    def _is_harmless(self, git: Git, name: str, data: bytes) -> bool:
        if name != "index":
            # Git would write through an ORIG_HEAD that names one of the user's branches.
            return not (data.startswith(b"ref:") or (self.real_own / name).is_dir())
        # One that is damaged, or names a missing object, would make the user's `git gc` fail.
        UntrustedFolder(self.folder).write("index", data)
        git = git.with_env(GIT_DIR=str(self.real_own), GIT_INDEX_FILE=str(self.folder / "index"))
        with suppress(GitError):
            return bool(git.run(*WALK, "--single-worktree", "--indexed-objects"))
        return False

    def _take_branch(
        self, git: Git, record: LastExchange, refs: Mapping[str, str]
    ) -> Iterator[str]:
        if (tip := refs.get(self.ref, "")) == record.branch:
            return
        real = git.text("rev-parse", "--quiet", "--verify", self.ref, ok=(0, 1))
        if tip != real:
            problem = _problem(git, tip, real, record.branch)
            if problem and real:
                self.common.write(self.ref, f"{real}\n".encode())
                record.branch = real
                yield f"{self.ref} is back at {real[:12]}, since {problem}."
            if problem:
                return
            git.run("update-ref", "--no-deref", "-m", "in the sandbox", self.ref, tip, real)
        record.branch = tip

    def _take_head(
        self, git: Git, record: LastExchange, head: str, refs: Mapping[str, str]
    ) -> None:
        """Copies HEAD. Another branch becomes a detached HEAD, or our own git would move it."""
        if head not in (record.head, SYMBOLIC + self.ref):
            head = refs.get(head.removeprefix(SYMBOLIC), head)
            if head == record.head or not _is_whole_commit(git, head, record.branch):
                return
        if head != record.head:
            UntrustedFolder(self.real_own).write("HEAD", f"{head}\n".encode())
            record.head = head

    def _put_back(self, git: Git, record: LastExchange, refs: Mapping[str, str]) -> Iterator[str]:
        """Resets the other refs that commands moved, or later ones would go by them."""
        given = _parsed(UntrustedFolder(self.folder).read("given"))
        moved = [
            name
            for name, value in given.items()
            if refs.get(name) != value and name != self.ref and not name.startswith("refs/remotes/")
        ]
        tips = {refs.get(name, "") for name in moved if name.startswith("refs/heads/")}
        kept = [id for id in sorted(tips) if _keep(git, self._kept, id, record.branch)]
        if moved:
            self._set_refs({**refs, **{name: given[name] for name in moved}}, refs)
            yield f"Commands here can move only {self.ref}. Put back: {', '.join(moved[:8])}."
        for id in kept[:8]:
            yield f"`git merge {id[:12]}`, on your own branch, brings what you committed there."

    def _give_refs(self, git: Git, record: LastExchange) -> None:
        listed = "%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end) %(refname)"
        listing = git.run("for-each-ref", f"--format={listed}").stdout
        before = UntrustedFolder(self.folder).read("given")
        real = {n: value for n, value in _parsed(listing).items() if not n.startswith(NOT_GIVEN)}
        tip = real.get(self.ref, "")
        if listing == before and tip == record.branch and record.head:
            return
        given, refs = _parsed(before), self._private_refs()
        wanted = {n: value for n, value in refs.items() if n in real or n not in given}
        # What commands made or fetched stays, until the repository has news of that name.
        wanted |= {n: v for n, v in real.items() if v != given.get(n) and n != self.ref}
        if tip and (tip != record.branch or not record.head):
            wanted[self.ref] = record.branch = tip
        self._set_refs(wanted, refs)
        UntrustedFolder(self.folder).write("given", listing)

    def _private_refs(self) -> dict[str, str]:
        # Git packs a ref before it removes the loose one, so the loose ones are read first.
        names = [name for name in self.common.files("refs") if not name.endswith(".lock")]
        loose = {name: value for name in names if (value := _text(self.common.read(name)))}
        return _parsed(self.common.read("packed-refs"), but=()) | loose

    def _set_refs(self, wanted: Mapping[str, str], now: Mapping[str, str]) -> None:
        """Writes the refs. An unchanged loose one stays, since a job may be moving it just now."""
        packed = (f"{value} {name}\n" for name, value in wanted.items() if ID.fullmatch(value))
        self.common.write("packed-refs", os.fsencode("".join(packed)))
        for name in {*wanted, *now}:
            value = wanted.get(name, "")
            if value != now.get(name) and value.startswith(SYMBOLIC):
                self.common.write(name, os.fsencode(f"{value}\n"))
            elif value != now.get(name) and name in now:
                self.common.remove(name, keep=1)

    def _give_files(self, record: LastExchange) -> None:
        real = UntrustedFolder(self.real_own)
        stamps = _stamps(real)
        known = {os.fsdecode(name): pair[0] for name, pair in record.files.items()}
        for name in known.keys() - stamps.keys():
            self.own.remove(name, keep=0)
            del record.files[os.fsencode(name)]
        for name, stamp in stamps.items():
            if known.get(name) != stamp and (data := real.read(name)) is not None:
                # Git goes by an index's time to tell which of its entries it can trust.
                written = self.own.write(name, data, stamp[0])
                record.files[os.fsencode(name)] = stamp, _stamp(written)
        if (head := _text(real.read("HEAD"))) != record.head or not self.own.read("HEAD"):
            self.own.write("HEAD", os.fsencode(f"{head}\n"))
            record.head = head

    @staticmethod
    def _put(folder: UntrustedFolder, name: str, data: bytes) -> None:
        if folder.read(name) != data:
            folder.write(name, data)


def _problem(git: Git, tip: str, real: str, last: str) -> str:
    """Says why the branch cannot go from `real` to `tip`, or "" if it can."""
    if not _is_whole_commit(git, tip, real):
        return "it was deleted, or named no whole commit"
    has_moved = real != last
    if has_moved and git.run("merge-base", "--is-ancestor", real, tip, ok=(0, 1, 128)).returncode:
        return f"it also moved outside the sandbox. `git merge {tip[:12]}` brings your work back"
    return ""


def kept_refs(worktree: str) -> str:
    """Returns how the names begin of the refs that are kept for the worktree of that name."""
    return f"{KEPT}{worktree}/"


def _keep(git: Git, prefix: str, id: str, known: str) -> bool:
    """Gives the commit a ref, if none of the repository's branches or tags has it."""
    alone = ("rev-list", "-1", id, "--not", "--branches", "--tags", "--remotes")
    if is_alone := _is_whole_commit(git, id, known) and bool(git.text(*alone)):
        git.run("update-ref", prefix + id, id)
    return is_alone


def _is_whole_commit(git: Git, id: str, known: str) -> bool:
    """Whether the repository has all that the commit leads to, as it has for `known`."""
    if not ID.fullmatch(id):
        return False
    with suppress(GitError):
        git.run(*WALK, id, *([f"^{known}"] if known else []), "--")
        return git.text("cat-file", "-t", id) == "commit"
    return False


def _parsed(listing: bytes | None, but: tuple[str, ...] = NOT_GIVEN) -> dict[str, str]:
    """Parses lines of a value and a name, as in `packed-refs`."""
    lines = (line.rpartition(" ") for line in os.fsdecode(listing or b"").split("\n"))
    return {
        name: value
        for value, _, name in lines
        if name.startswith("refs/") and ".." not in name and not name.startswith(but)
    }


def _text(data: bytes | None) -> str:
    return os.fsdecode(data or b"").strip()


def _stamps(folder: UntrustedFolder) -> dict[str, Stamp]:
    files = folder.files(but=NOT_COPIED).items()
    return {name: _stamp(status) for name, status in files if not name.endswith(".lock")}


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_size, status.st_ino
