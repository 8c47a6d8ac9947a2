"""Tells whether a branch's commits hold something that its diff does not show, and nobody wants."""

import os

from treadle.runtime.secrets import Secrets
from treadle.work.message import BOOKKEEPING
from treadle.work.strays import looks_stray
from treadle.workspace.git import SUBMODULE, Git


def has_unfit_history(git: Git, onto: str, tip: str) -> bool:
    """Whether there is a commit of a cut-off run or an undo, or a stray or secret that is gone."""
    span, quiet = f"{onto}..{tip}", ("-z", "--no-merges", "--no-show-signature")
    subjects = git.fields("log", *quiet, "--format=%s", span)
    if len(subjects) < 2:
        return False
    if any(subject.startswith(BOOKKEEPING) for subject in subjects):
        return True
    final = {path: new for path, (_, new) in git.tree_changes(onto, tip).items() if new}
    fields = git.fields("log", *quiet, "--format=", "--raw", "--no-abbrev", "--no-renames", span)
    replaced = set()
    for line, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, id, kind = line.split()
        if kind == "A" and path not in final and looks_stray(path, 0):
            return True
        if kind != "D" and mode != SUBMODULE and not (path in final and final[path].id == id):
            replaced.add(id)
    return bool(replaced) and _has_secret(git, replaced)


def _has_secret(git: Git, blobs: set[str]) -> bool:
    secrets = Secrets(os.environ)
    secrets.search(git.folder)
    secrets.refresh()
    if not secrets.distinct:
        return False
    content = git.run("cat-file", "--batch", input="\n".join(blobs).encode()).stdout
    return any(os.fsencode(each) in content for each in secrets.distinct)
