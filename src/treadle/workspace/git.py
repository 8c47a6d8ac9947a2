"""Runs git, with no prompt, hook or other program that a config names, and asks it questions."""

import hashlib
import os
import re
import subprocess
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BufferedRandom, BytesIO, FileIO
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.util.git_folders import is_checkout
from treadle.workspace.disposable import BYTECODE, is_bytecode

# Each of these would have git start a program that a config names, or one that outlives it.
QUIET = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}
# These tell git how to reach a remote and sign in.
REMOTE_ACCESS = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_")
# These say who the user is. Git's other variables could point it at another repository.
PASSED_ON = (
    *("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM"),
    *REMOTE_ACCESS,
)
# With these, git reads no config but the repository's.
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# The modes of a tree's entries.
PLAIN, EXECUTABLE, LINK, FOLDER, SUBMODULE = "100644", "100755", "120000", "040000", "160000"
# All that the file `HEAD` holds in a repository that keeps its refs in reftables.
HEAD_IN_REFTABLE = "ref: refs/heads/.invalid"
# Each key that names a program, and what stands in for it. A merge that needs one conflicts.
DISARMED = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "false"},
}
DEFAULT_AUTHOR = {"user.name": "Treadle", "user.email": "treadle@localhost"}
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
# By the number of digits in an id.
HASHES = {40: "sha1", 64: "sha256"}
CHUNK_BYTES = 1 << 20
# Git has no lock for its list of worktrees, and dies if another git is adding or removing one.
WORKTREE_RACE = rb"fatal: (failed to read .*/commondir|could not create directory of '.*worktrees/)"
RACE_PAUSES_SECONDS = (0.02, 0.2, 1.0)


class GitError(UsageError):
    """Git is missing, or would not do what it was asked."""


class Blob(NamedTuple):
    mode: str
    id: str


# By path, what a file is in the old tree and in the new.
TreeChanges = dict[str, tuple[Blob | None, Blob | None]]


def _sides(line: str) -> tuple[Blob | None, Blob | None]:
    """Reads a line of git's raw diff format."""
    old_mode, new_mode, old_id, new_id, kind = line.rpartition(":")[2].split()
    before = None if kind == "A" else Blob(old_mode, old_id)
    return before, None if kind == "D" else Blob(new_mode, new_id)


class Git(Struct, frozen=True):
    folder: Path
    env: Mapping[str, str] = {}
    config: Mapping[str, str] = {}
    # Locks that git inherits, so that they last as long as it does, even if we are killed.
    locks: Sequence[int] = ()
    # Whether it may ask at our terminal, as a signing program does for a passphrase.
    prompts: bool = False

    def run(
        self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,), seconds: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        done = self._run_once(args, input, seconds)
        for pause in RACE_PAUSES_SECONDS:
            if not (done.returncode and re.search(WORKTREE_RACE, done.stderr)):
                break
            time.sleep(pause)
            done = self._run_once(args, input, seconds)
        if done.returncode not in ok:
            said = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
            if lock := re.search(r"Unable to create '(.+\.lock)': File exists", said):
                hint = "Let that git finish, or remove the file if none is running, and try again."
                raise GitError(f"git {args[0]} failed: another git holds {lock[1]}", hint)
            raise GitError(f"git {args[0]} failed: {said}")
        return done

    def _run_once(
        self, args: Sequence[str], input: bytes, seconds: float | None
    ) -> subprocess.CompletedProcess[bytes]:
        env = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k.startswith(PASSED_ON)}
        settings = QUIET | dict(self.config)
        env |= {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        try:
            return subprocess.run(
                ["git", "-C", self.folder, *args],
                input=input,
                capture_output=True,
                env=env | dict(self.env),
                pass_fds=self.locks,
                # Ctrl-C is ours to handle, and must not cut git off in mid-write.
                start_new_session=not self.prompts,
                timeout=seconds,
            )
        except FileNotFoundError:
            raise GitError("git is not installed", "Install git 2.38 or newer.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} took over {seconds:g} s in {self.folder}") from None

    def with_env(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

    def with_config(self, settings: Mapping[str, str]) -> "Git":
        return replace(self, config={**self.config, **settings})

    def text(self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, input=input, ok=ok).stdout).removesuffix("\n")

    def fields(
        self, *args: str, input: bytes = b"", ok: Sequence[int] = (0,), seconds: float | None = None
    ) -> list[str]:
        """Runs a command that was given `-z`, and splits its output."""
        output = self.run(*args, input=input, ok=ok, seconds=seconds).stdout
        return os.fsdecode(output).split("\0")[:-1]

    def update_index(self, paths: Iterable[str], *options: str) -> None:
        self.run("update-index", "-z", *options, "--stdin", input=nul_joined(paths))

    def tree_changes(self, old: str, new: str) -> TreeChanges:
        """Compares two trees or commits. Returns what each path that differs is in both."""
        fields = self.fields("diff-tree", "-z", "-r", "--no-renames", old, new)
        return {path: _sides(line) for line, path in zip(fields[::2], fields[1::2], strict=True)}

    def many_tree_changes(
        self, pairs: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], TreeChanges]:
        """Compares any number of pairs in two runs of git. Leaves out those that it lacks."""
        pairs = list(dict.fromkeys(pairs))
        names = "".join(f"{id}^{{tree}}\n" for pair in pairs for id in pair).encode()
        ids = self.text("cat-file", "--batch-check=%(objectname)", input=names).splitlines()
        lines = (f"{old} {new}\n" for old, new in zip(ids[::2], ids[1::2], strict=True))
        asked = {pair: line for pair, line in zip(pairs, lines, strict=True) if "^" not in line}
        options = ("--stdin", "-z", "-r", "--no-renames")
        fields = self.text("diff-tree", *options, input="".join(asked.values()).encode()).split(
            "\0"
        )
        found, at = [TreeChanges() for _ in asked], -1
        for line, path in zip(fields[::2], fields[1::2], strict=False):
            # Each pair is echoed on a line of its own, before what differs in it.
            at += line.count("\n")
            found[at][path] = _sides(line)
        return dict(zip(asked, found, strict=True))

    def patch_lines(self, old: str, new: str, *, binary: bool = False) -> Iterator[bytes]:
        """Yields the patch between two trees. With `binary`, `git apply` can make every file."""
        import tempfile

        with tempfile.NamedTemporaryFile() as file:
            options = ["-p", "-M", f"--output={file.name}", *["--binary"] * binary]
            self.run("diff-tree", *options, old, new)
            yield from file

    def edited_tree(self, tree: str | None, edits: Mapping[str, Blob | None]) -> str:
        """Writes that tree, or an empty one, with files put in or taken out, and returns its id."""
        import tempfile

        gone = nul_joined(f"0 {tree}\t{path}" for path, blob in edits.items() if tree and not blob)
        put = nul_joined(f"{blob.mode} {blob.id}\t{path}" for path, blob in edits.items() if blob)
        with tempfile.TemporaryDirectory() as scratch:
            git = self.with_env(GIT_INDEX_FILE=f"{scratch}/index")
            git.run("read-tree", tree or "--empty")
            git.run("update-index", "-z", "--index-info", input=gone + put)
            return git.text("write-tree")

    def read_objects(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Reads any number of objects in one run of git. Leaves out those that it lacks."""
        if not (ids := list(dict.fromkeys(ids))):
            return {}
        asked = "".join(f"{id}\n" for id in ids).encode()
        output = BytesIO(self.run("cat-file", "--batch", "--buffer", input=asked).stdout)
        found = {}
        for id in ids:
            if (size := output.readline().split()[-1]).isdigit():
                found[id] = output.read(int(size) + 1)[:-1]
        return found

    def common_folder(self) -> Path:
        """Returns the git folder that all the repository's worktrees share."""
        return Path(self.text("rev-parse", "--path-format=absolute", "--git-common-dir"))

    def commit_id(self, name: str) -> str | None:
        commit = f"{name}^{{commit}}"
        return self.text("rev-parse", "--quiet", "--verify", commit, ok=(0, 1)) or None

    def tree_id(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer, ok=(0, 1)).returncode == 0

    def current_branch(self) -> str | None:
        ref = self.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
        return ref.removeprefix("refs/heads/") or None

    def users_setting(self, key: str, type: str) -> str:
        """Returns the user's value, and not the one with which Treadle's own git overrides it."""
        found = self.fields(
            "config", "-z", "--show-scope", f"--type={type}", "--get-all", key, ok=(0, 1)
        )
        pairs = zip(found[::2], found[1::2], strict=True)
        return next(reversed([value for scope, value in pairs if scope != "command"]), "")

    def head(self) -> str:
        """Returns what HEAD holds, as its file would: "ref: " and a name, or a commit's id."""
        if ref := self.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)):
            return f"ref: {ref}"
        return self.text("rev-parse", "--verify", "HEAD")

    def uncommitted_paths(self) -> list[str]:
        """Lists what is not committed. A repository within is a folder, with "/" at its end."""
        options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty")
        lines = self.fields("status", *options)
        return [line[3:] for line in lines if not (line[0] == "?" and is_bytecode(line[3:]))]

    def untracked_paths(self) -> list[str]:
        """Lists the files, and the repositories within, that are neither tracked nor ignored."""
        listed = self.fields("ls-files", "-z", "--others", "--exclude-standard")
        return [path.rstrip("/") for path in listed if not is_bytecode(path)]

    def untracked_bytecode(self) -> list[str]:
        """Lists the bytecode that git would add. It is nobody's work, so the above leave it out."""
        inside = f":(glob)**/{BYTECODE}/*"
        listed = self.fields("ls-files", "-z", "--others", "--exclude-standard", inside)
        return [*filter(is_bytecode, listed)]

    def ignored_paths(self, paths: Iterable[str]) -> list[str]:
        """Picks those of the paths that an ignore rule covers, whether or not they are tracked."""
        # With "./" before it, no name is taken for a pathspec's magic.
        asked = nul_joined(f"./{path}" for path in paths)
        checking = ("check-ignore", "--no-index", "-z", "--stdin")
        return [path[2:] for path in self.fields(*checking, input=asked, ok=(0, 1))]

    def notice_every_file(self) -> None:
        """Clears the index's marks that make git pass over a file's changes."""
        tagged = [(line[0], line[2:]) for line in self.fields("ls-files", "-z", "-v")]
        marked = {
            "--no-assume-unchanged": [path for tag, path in tagged if tag in "hs"],
            # A sparse checkout marks the files that it leaves out.
            "--no-skip-worktree": [
                path for tag, path in tagged if tag in "Ss" and os.path.lexists(self.folder / path)
            ],
        }
        for option, paths in marked.items():
            if paths:
                self.update_index(paths, option)

    def list_checkouts(self) -> list[Path]:
        """Lists every checkout of the repository, this one included."""
        found = [self.folder]
        for entry in self.text("worktree", "list", "--porcelain", "-z").split("\0\0"):
            path, *details = entry.split("\0")
            # For a submodule or a bare repository, git lists the git folder.
            if details and os.path.exists(f"{path.removeprefix('worktree ')}/.git"):
                found.append(Path(path.removeprefix("worktree ")))
        return list(dict.fromkeys(path.resolve() for path in found))

    def operation_in_progress(self) -> bool:
        """Whether a merge, a rebase or the like is under way."""
        folder = Path(self.text("rev-parse", "--absolute-git-dir"))
        is_marked = any((folder / name).exists() for name in UNDER_WAY)
        return is_marked or bool(self.text("ls-files", "-u"))

    def filtered_paths(self, paths: Collection[str]) -> set[str]:
        """Picks the paths that only a program such as git-lfs can convert for a commit."""
        names = {key.rpartition(".")[0] for key in self.config if key.startswith("filter.")}
        if not names:
            return set()
        found = self.fields("check-attr", "-z", "--stdin", "filter", input=nul_joined(paths))
        filters = zip(found[::3], found[2::3], strict=True)
        return {path for path, name in filters if f"filter.{name}" in names}


def nul_joined(fields: Iterable[str]) -> bytes:
    """Builds the input of a command that was given `-z`."""
    return os.fsencode("".join(f"{each}\0" for each in fields))


def checkout_of(folder: Path) -> Path | None:
    return next(filter(is_checkout, (folder, *folder.parents)), None)


def open_checkout(top: Path, *locks: int, seconds: float | None = None) -> Git:
    """Returns a `Git` with the user's settings, but with none of the programs that they name."""
    git = Git(top, {"GIT_OPTIONAL_LOCKS": "0"}, locks=locks)
    config = {"user.useConfigOnly": "true"}
    keys = git.fields("config", "-z", "--list", "--name-only", seconds=seconds)
    for key in keys:
        section, name = key.partition(".")[0], key.rpartition(".")[2]
        if name in DISARMED.get(section, ()):
            config[key] = DISARMED[section][name]
    config |= {key: value for key, value in DEFAULT_AUTHOR.items() if key not in keys}
    return git.with_config(config)


def matches_id(file: FileIO | BufferedRandom, name: str, id: str) -> bool:
    """Whether a loose object or one of git-lfs's, by its `name` in a git folder, has that id."""
    if name.startswith("lfs/"):
        return hashlib.file_digest(file, "sha256").hexdigest() == id
    digest, stream = hashlib.new(HASHES[len(id)], usedforsecurity=False), zlib.decompressobj()
    with suppress(zlib.error):
        while not stream.eof:
            packed = stream.unconsumed_tail or file.read(CHUNK_BYTES)
            digest.update(plain := stream.decompress(packed, CHUNK_BYTES))
            if not (packed or plain):
                break
    return stream.eof and not (stream.unused_data or file.read(1)) and digest.hexdigest() == id
