"""Finds the user's credentials in work that is about to be merged or published."""

import os
from collections.abc import Iterable

from treadle.core.masks import is_distinct
from treadle.runtime.secrets import Secrets
from treadle.workspace.git import SUBMODULE, Git


def leaking_files(
    git: Git, old: str, new: str, secrets: Secrets, keys: Iterable[str] = ()
) -> list[str]:
    """Lists the files of the tree `new` with a secret that the tree `old` has nowhere.

    Only the values of the user's own variables, `.env` files and `keys` count. What merely looks
    like a token is mostly a test's.
    """
    secrets.search(git.folder)
    secrets.refresh()
    blobs = (after for _, after in git.tree_changes(old, new).values())
    asked = "".join(f"{blob.id}\n" for blob in blobs if blob and blob.mode != SUBMODULE)
    content = git.run("cat-file", "--batch", input=asked.encode()).stdout

    def files_with(secret: bytes, tree: str) -> list[str]:
        found = git.fields("grep", "-z", "-l", "-F", "-f", "-", tree, input=secret, ok=(0, 1))
        return [path.removeprefix(f"{tree}:") for path in found]

    known = map(os.fsencode, secrets.distinct.union(filter(is_distinct, keys)))
    leaked = (each for each in known if each in content and not files_with(each, old))
    return sorted({path for each in leaked for path in files_with(each, new)})
