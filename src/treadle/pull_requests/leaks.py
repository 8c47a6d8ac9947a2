"""Keeps the user's credentials and this machine's paths out of what is published."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from treadle.core.masks import is_distinct
from treadle.runtime.secrets import Secrets
from treadle.util.redaction import Redactor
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


def redactor(
    mask: Callable[[str], str], env: Mapping[str, str], folders: Sequence[Path], home: Path
) -> Callable[[str], str]:
    """Returns a function that takes out credentials, and this machine's paths.

    `mask` takes out the known secrets. `folders` are the checkouts, whose paths become relative.
    `home` is Treadle's.
    """
    names = {str(home): "$TREADLE_HOME", str(home.resolve()): "$TREADLE_HOME"}
    for user in (Path.home(), Path(env.get("HOME") or Path.home())):
        names |= {str(user): "~", str(user.resolve()): "~"}
    names |= {str(folder): "." for folder in folders}
    longest_first = sorted(names.keys() - {"/"}, key=len, reverse=True)
    paths = re.compile(rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w-])")
    secrets = Redactor(mask)
    return lambda text: paths.sub(lambda found: names[found[0]], secrets.text(text))
