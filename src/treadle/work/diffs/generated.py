"""Tells which changed files a program wrote, so that a review can begin with them folded."""

import os
import posixpath
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import Sequence

from treadle.work.diffs.hunks import FileDiff, read_contents
from treadle.workspace.git import Blob, Git, nul_joined

LOCK_FILES = re.compile(
    r".+\.lock|.+\.lockfile|(package|pnpm)-lock\.(json|yaml)|npm-shrinkwrap\.json|go(\.work)?\.sum"
    r"|packages\.lock\.json|Package\.resolved|\.terraform\.lock\.hcl|pylock(\..+)?\.toml"
)
MINIFIED = re.compile(r".+[.-]min\.(m?js|css)|.+\.(m?js|css)\.map")
MINIFIABLE = (".js", ".mjs", ".css")
# The mean length of a minified file's lines is above this.
MINIFIED_LINE_CHARS = 500
ATTRIBUTE = "linguist-generated"


def generated_files(git: Git, base: str, files: Sequence[FileDiff]) -> dict[str, str]:
    """Says, by path, what kind of generated file each is.

    Attributes are those of the tree `base`, from before the work, which cannot fold itself away.
    """
    marked, found = _attribute(git, base, [file.path for file in files]), {}
    for file in files:
        name, mark = posixpath.basename(file.path), marked.get(file.path)
        if mark in ("unset", "false"):
            continue
        if LOCK_FILES.fullmatch(name):
            found[file.path] = "lock file"
        elif MINIFIED.fullmatch(name) or (name.endswith(MINIFIABLE) and _has_long_lines(file)):
            found[file.path] = "minified"
        elif mark in ("set", "true"):
            found[file.path] = "generated"
    return found


def _has_long_lines(file: FileDiff) -> bool:
    # A source that has only now become one long line is worth a look.
    was_long = not file.old or file.old_size > MINIFIED_LINE_CHARS * max(file.removed, 1)
    is_rewritten = file.added == file.length > 0
    return was_long and is_rewritten and file.new_size > MINIFIED_LINE_CHARS * file.length


def _attribute(git: Git, tree: str, paths: Sequence[str]) -> dict[str, str]:
    folders = {path[:at] for path in paths for at in range(len(path)) if path[at - 1] == "/"}
    names = [f"{folder}.gitattributes" for folder in {"", *folders} if "\n" not in folder]
    asked = os.fsencode("".join(f"{tree}:{name}\n" for name in names))
    answers = git.text("cat-file", "--batch-check=%(objectname) %(objecttype)", input=asked)
    blobs = {
        name: Blob("100644", answer.split()[0])
        for name, answer in zip(names, answers.split("\n"), strict=True)
        if answer.endswith(" blob")
    }
    contents, entries = read_contents(git, blobs.values()), []
    for name, blob in blobs.items():
        id, content = blob.id, contents[blob]
        # Git skips a byte-order mark in a checkout's file, and not in the index.
        if content.startswith(BOM_UTF8):
            id = git.text("hash-object", "-w", "--stdin", input=content.removeprefix(BOM_UTF8))
        entries.append(f"{blob.mode} {id}\t{name}")
    if not entries:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        git = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
        git.run("update-index", "-z", "--index-info", input=nul_joined(entries))
        checking = ("check-attr", "--cached", "-z", "--stdin", ATTRIBUTE)
        found = git.fields(*checking, input=nul_joined(paths))
    return dict(zip(found[::3], found[2::3], strict=True))
