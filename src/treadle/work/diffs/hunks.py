"""Turns two trees into the files and hunks that a person reviews.

Git is asked only which objects differ, and to compare nameless copies of them outside any
repository. So no attribute, driver or setting can make a change look smaller than it is.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from treadle.workspace.git import NO_USER_CONFIG, SUBMODULE, Blob, Git, GitError

CONTEXT = 3
# A file that is larger than this, or whose diff is, is left out until it is asked for.
MAX_FILE_BYTES = 4_000_000
MAX_DIFF_LINES = 5000
MAX_DIFF_CHARS = 400_000
# The most that is read when it is asked for.
MAX_LOADED_BYTES = 64_000_000
# Files are read and compared in batches of about this size.
BATCH_BYTES = 32_000_000

_HEADER = re.compile(r"-(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)", re.DOTALL)


class Hunk(Struct):
    # The numbers of its first lines. Where a side has none, of the line that follows.
    old: int
    new: int
    old_count: int
    new_count: int
    # The function or class that it lies in, as git guesses it.
    heading: str
    # Each begins with " ", "-" or "+". A "\\" says that the line before it has no line break.
    lines: list[str] = []

    def numbered(self) -> Iterator[tuple[str, int, int, str]]:
        """Yields each line's sign, its old and new numbers (0 for none), and its text."""
        old, new = self.old, self.new
        for line in self.lines:
            sign = line[0]
            in_old, in_new = sign in " -", sign in " +"
            yield sign, old * in_old, new * in_new, line[1:]
            old, new = old + in_old, new + in_new


class FileDiff(Struct):
    path: str
    # The same as `path`, unless it was renamed.
    old_path: str
    old: Blob | None
    new: Blob | None
    old_size: int = 0
    new_size: int = 0
    hunks: list[Hunk] = []
    added: int = 0
    removed: int = 0
    # How many lines it now has.
    length: int = 0
    binary: bool = False
    # Its hunks are left out for their size. If even the file was not read, so are its counts.
    large: bool = False

    @property
    def status(self) -> str:
        if not (self.old and self.new):
            return "added" if self.new else "deleted"
        return "changed" if self.path == self.old_path else "renamed"

    @property
    def content_differs(self) -> bool:
        return (self.old and self.old.id) != (self.new and self.new.id)


class Pair(NamedTuple):
    old: bytes
    new: bytes


def read_diff(git: Git, old: str, new: str) -> list[FileDiff]:
    """Returns every file that differs between two trees, in the order of a file tree."""
    files = sorted(changed_files(git, old, new), key=lambda each: _tree_order(each.path))
    _measure(git, files)
    batch, size = list[FileDiff](), 0
    for file in files:
        file.large = file.content_differs and max(file.old_size, file.new_size) > MAX_FILE_BYTES
        if file.content_differs and not file.large:
            batch.append(file)
            size += file.old_size + file.new_size
        if size > BATCH_BYTES or file is files[-1]:
            _compare(git, batch, whole=False)
            batch, size = [], 0
    return files


def read_whole(git: Git, file: FileDiff, *, as_text: bool = False) -> FileDiff:
    """Fills in all the hunks of one file, however many. With `as_text`, even of a binary one."""
    _measure(git, [file])
    if max(file.old_size, file.new_size) > MAX_LOADED_BYTES:
        shown = file.new or file.old
        raise GitError(
            f"this file is over {MAX_LOADED_BYTES // 10**6} MB, which is too much for a page",
            f"`git -C {git.folder} cat-file blob {shown and shown.id}` prints it.",
        )
    _compare(git, [file], whole=True, as_text=as_text)
    return file


def changed_files(git: Git, old: str, new: str) -> Iterator[FileDiff]:
    """Lists what differs, with no content."""
    options = ("-z", "-r", "-M", "--no-abbrev", "--ignore-submodules=none")
    fields = iter(_literal(git).fields("diff-tree", *options, old, new))
    for line in fields:
        old_mode, new_mode, old_id, new_id, kind = line.removeprefix(":").split()
        old_path = next(fields)
        before = None if kind == "A" else Blob(old_mode, old_id)
        after = None if kind == "D" else Blob(new_mode, new_id)
        yield FileDiff(next(fields) if kind[0] == "R" else old_path, old_path, before, after)


def sizes_of(git: Git, ids: Iterable[str]) -> dict[str, int]:
    """Returns the sizes of those blobs that the repository has."""
    asked = "".join(f"{id}\n" for id in set(ids)).encode()
    lines = (
        _literal(git).text("cat-file", "--batch-check", "--buffer", input=asked) if asked else ""
    )
    found = (line.split() for line in lines.splitlines())
    return {each[0]: int(each[2]) for each in found if each[1] == "blob"}


def read_contents(git: Git, blobs: Iterable[Blob | None]) -> dict[Blob | None, bytes]:
    """Reads blobs. A missing file reads as empty, and a submodule as a line with its commit."""
    found: dict[Blob | None, bytes] = {None: b""}
    stored = []
    for blob in filter(None, set(blobs)):
        if blob.mode == SUBMODULE:
            found[blob] = f"Submodule commit {blob.id}\n".encode()
        else:
            stored.append(blob)
    contents = _literal(git).read_objects(blob.id for blob in stored)
    for blob in stored:
        if blob.id not in contents:
            raise GitError(f"git no longer has the file {blob.id[:12]}", "Reload the page.")
        found[blob] = contents[blob.id]
    return found


def diff_pairs(pairs: Sequence[Pair], context: int = CONTEXT) -> list[list[Hunk]]:
    """Compares many pairs of contents in one run of git, and returns the hunks of each."""
    found: list[list[Hunk]] = [[] for _ in pairs]
    if not pairs:
        return found
    with tempfile.TemporaryDirectory() as scratch:
        for side, name in enumerate("ab"):
            os.mkdir(f"{scratch}/{name}")
            for number, pair in enumerate(pairs):
                with open(f"{scratch}/{name}/{number}", "wb") as copy:
                    copy.write(pair[side])
        env = {"GIT_DIR": os.devnull, "GIT_ATTR_NOSYSTEM": "1", **NO_USER_CONFIG}
        git = Git(Path(scratch), env, {"core.attributesFile": os.devnull})
        options = ("--no-index", "--text", "--no-renames", "--no-prefix", f"-U{context}")
        output = git.run("diff", *options, "a", "b", ok=(0, 1)).stdout
    # No line of a hunk can begin as a header does.
    for section in f"\n{decoded(output)}".removesuffix("\n").split("\ndiff ")[1:]:
        names, *texts = section.split("\n@@ ")
        hunks = found[int(names.partition("\n")[0].rpartition("/")[2])]
        for text in texts:
            first, *lines = text.split("\n")
            header = _HEADER.match(first)
            assert header
            old, old_count, new, new_count = (int(each or 1) for each in header.groups()[:4])
            starts = old + (not old_count), new + (not new_count)
            hunks.append(Hunk(*starts, old_count, new_count, header[5], lines))
    return found


def decoded(content: bytes) -> str:
    """Decodes UTF-8, and keeps any other byte as a surrogate, so that it can be spelt out."""
    return content.decode(errors="surrogateescape")


def lines_of(content: bytes) -> list[str]:
    """Splits a file where git does, which is only at line feeds."""
    return decoded(content).removesuffix("\n").split("\n") if content else []


def is_binary(content: bytes) -> bool:
    """Whether it is no text. A stray NUL, which is enough for git, does not hide a source file."""
    if not (nuls := content.count(0)):
        return False
    try:
        content.decode()
    except UnicodeError:
        return True
    return nuls > max(2, len(content) // 100)


def _literal(git: Git) -> Git:
    return git.with_env(GIT_NO_REPLACE_OBJECTS="1")


def _tree_order(path: str) -> list[tuple[bool, str, str]]:
    *folders, name = path.split("/")
    return [*((False, each.casefold(), each) for each in folders), (True, name.casefold(), name)]


def _measure(git: Git, files: Sequence[FileDiff]) -> None:
    blobs = (blob for file in files for blob in (file.old, file.new))
    sizes = sizes_of(git, (blob.id for blob in blobs if blob and blob.mode != SUBMODULE))
    for file in files:
        file.old_size = sizes.get(file.old.id, 0) if file.old else 0
        file.new_size = sizes.get(file.new.id, 0) if file.new else 0


def _compare(git: Git, files: Sequence[FileDiff], *, whole: bool, as_text: bool = False) -> None:
    contents = read_contents(git, (blob for file in files for blob in (file.old, file.new)))
    texts = []
    for file in files:
        old, new = contents[file.old], contents[file.new]
        file.binary = not as_text and (is_binary(old) or is_binary(new))
        if not file.binary:
            file.length = new.count(b"\n") + (new[-1:] not in b"\n")
            texts.append((file, Pair(old, new)))
    for (file, _), hunks in zip(texts, diff_pairs([pair for _, pair in texts]), strict=True):
        lines = [line for hunk in hunks for line in hunk.lines]
        signs = [line[0] for line in lines]
        file.added, file.removed = signs.count("+"), signs.count("-")
        too_much = len(lines) > MAX_DIFF_LINES or sum(map(len, lines)) > MAX_DIFF_CHARS
        file.large = too_much and not whole
        file.hunks = [] if file.large else hunks
