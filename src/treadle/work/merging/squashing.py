"""Decides whether a branch's work has to become one new commit before it is merged or pushed."""

import os
from collections.abc import Sequence

from treadle.runtime.secrets import Secrets
from treadle.work import Finished
from treadle.work.merging.candidate import Candidate, conflicted_commits, ever_had_filtered_files
from treadle.work.merging.commit_rules import CommitRules
from treadle.work.merging.request import MergeRequest
from treadle.work.message import BOOKKEEPING
from treadle.work.strays import looks_stray
from treadle.workspace.git import SUBMODULE, Git


def needs_squash(
    git: Git,
    found: Candidate,
    request: MergeRequest,
    rules: CommitRules,
    finished: Sequence[Finished],
    *,
    is_users: bool,
) -> bool:
    """Whether the branch's own commits cannot land. `finished` are those that earlier merges made.

    `is_users` says that the work goes into the user's checkout, and not into a parent's worktree.
    """
    own = git.text("rev-list", "--first-parent", f"{found.onto}..{found.tip}").split()
    asked = {each.commit: each.asked for each in finished}
    is_ahead = git.is_ancestor(found.onto, found.tip) and found.tree == git.tree_id(found.tip)
    if is_ahead and asked.keys() >= set(own):
        reworded = bool(own) and request.message not in (None, asked[found.tip])
        return reworded or (request.squash and len(own) > 1)
    if request.squash or rules.hooks or rules.signs or found.converted:
        return True
    if conflicted_commits(git, found):
        return True
    return is_users and (
        ever_had_filtered_files(git, found) or _has_unfit_history(git, found.onto, found.tip)
    )


def _has_unfit_history(git: Git, onto: str, tip: str) -> bool:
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
