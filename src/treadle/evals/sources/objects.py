"""Reads a repository's commits and files through a scratch git folder.

Git then sees none of the user's config, attributes, refs or remotes. So every machine gets the same
patches, and nothing is written to the repository, not even by a partial clone's fetching.
"""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from treadle.workspace.git import NO_USER_CONFIG, Blob, Git

# A larger change is an import or generated code, and a task's patches are kept in the log.
MAX_PATCH_CHARS = 2_000_000
# A tree's files, by path.
Files = dict[str, Blob]

# No line of a file's content begins like this: each has a sign or a space before it.
_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)


class Objects:
    def __init__(self, git: Git) -> None:
        self.git = git

    def files(self, tree: str) -> Files:
        listed = (line.partition("\t") for line in self.git.fields("ls-tree", "-z", "-r", tree))
        return {path: Blob(*entry.split()[::2]) for entry, _, path in listed}

    def contents(self, blobs: Sequence[Blob]) -> list[bytes]:
        """Returns what each file holds. One that the repository lacks reads as empty."""
        found = self.git.read_objects(blob.id for blob in blobs)
        return [found.get(blob.id, b"") for blob in blobs]

    def patches(self, old: str, new: str, folder: str = "") -> dict[str, str]:
        """Returns a patch for each file, in all or in one folder, that differs between two trees.

        Each is UTF-8 with no NUL, so JSON can hold it: a file that is neither gets a binary patch.
        """
        compared = ("--no-renames", old, new, "--", *[f":(literal){folder}"] * bool(folder))
        changes = self.git.fields("diff-tree", "-z", "-r", "--name-only", *compared)
        sections = dict(zip(changes, _sections(self.git, compared), strict=True))
        if not all(map(_is_text, sections.values())):
            (attributes := self.git.folder / "all-binary").write_text("* binary\n")
            as_binary = self.git.with_config({"core.attributesFile": str(attributes)})
            for path, binary in zip(changes, _sections(as_binary, compared), strict=True):
                if not _is_text(sections[path]):
                    sections[path] = binary
        return {path: section.decode(errors="replace") for path, section in sections.items()}


@contextmanager
def open_objects(repository: Path, also: Path | None = None) -> Iterator[Objects]:
    """Opens a repository's objects, together with those of the git folder `also`."""
    asking = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
    answers = Git(repository).text("rev-parse", *asking).split("\n")
    hashing, objects, shallow = answers[0], repository / answers[1], repository / answers[2]
    with tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        git = isolated_git(Path(scratch))
        git.run("init", "--quiet", "--bare", "--template=", f"--object-format={hashing}")
        if shallow.exists():
            shutil.copy(shallow, scratch)
        if also:
            quoted = re.sub(r'["\\]', r"\\\g<0>", str(also / "objects"))
            git = git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"')
        yield Objects(git.with_env(GIT_DIR=scratch, GIT_OBJECT_DIRECTORY=str(objects)))


def without_fetching(git: Git) -> Git:
    """Keeps a partial clone from fetching what it lacks, by a program that its config names."""
    return git.with_env(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="")


def isolated_git(folder: Path) -> Git:
    """Returns a `Git` that goes by no settings of the user's, and no repository above a folder."""
    env = {**NO_USER_CONFIG, "GIT_ATTR_NOSYSTEM": "1"}
    env["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    return Git(folder, env, {"core.attributesFile": os.devnull})


def patch_between(path: str, old: bytes, new: bytes) -> str:
    """Returns the patch between two texts of one file."""
    with tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        for side, content in (("a", old), ("b", new)):
            Path(scratch, side, path).parent.mkdir(parents=True)
            Path(scratch, side, path).write_bytes(content)
        comparing = ("diff", "--no-index", "--no-prefix", "a", "b")
        return isolated_git(Path(scratch)).run(*comparing, ok=(0, 1)).stdout.decode()


def _sections(git: Git, compared: Sequence[str]) -> list[bytes]:
    patch = git.run("diff-tree", "-p", "--binary", "--full-index", *compared).stdout
    # A file that becomes a link has two sections, under one heading.
    files = itertools.groupby(_SECTION.split(patch)[1:], lambda text: text.partition(b"\n")[0])
    return [b"".join(sections) for _, sections in files]


def _is_text(section: bytes) -> bool:
    return b"\0" not in section and section.decode(errors="replace").encode() == section
