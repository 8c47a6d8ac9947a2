"""Converts files with the user's git filters, such as git-lfs, by their checkout's attributes.

Every filter runs in the user's checkout before a merge has changed it. So no run chooses which
filter a file gets, or what that filter's script says.
"""

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from treadle.util.files import write_whole
from treadle.workspace.git import Blob, Git, nul_joined
from treadle.workspace.snapshots.store import status_of

PLAIN, EXECUTABLE = "100644", "100755"


def is_file(blob: Blob | None) -> bool:
    return blob is not None and blob.mode in (PLAIN, EXECUTABLE)


def clean(user: Git, folder: Path, path: str) -> Blob | None:
    """Stores a file of `folder` as the user's `git add` would. None if it is no regular file."""
    status = status_of(folder, path)
    if not (status and stat.S_ISREG(status.st_mode)):
        return None
    id = _armed(user).text("hash-object", "-w", f"--path={path}", "--", str(folder / path))
    return Blob(EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN, id)


def clean_blob(user: Git, path: str, blob: Blob) -> Blob:
    """As `clean`, for a file that was committed with no filter."""
    content = user.run("cat-file", "blob", blob.id).stdout
    id = _armed(user).text("hash-object", "-w", f"--path={path}", "--stdin", input=content)
    return blob._replace(id=id)


def stored_ids(user: Git, commits: Iterable[str]) -> set[str]:
    """Returns the ids of those commits' filtered files, which must not be converted again."""
    lines = (line for each in commits for line in user.fields("ls-tree", "-z", "-r", each))
    entries = [line.split("\t", 1) for line in lines]
    filtered = user.filtered_paths({path for _, path in entries})
    return {about.split()[2] for about, path in entries if path in filtered}


def check_out(user: Git, target: Git, files: Mapping[str, Blob | None]) -> None:
    """Writes files to a checkout and its index as the user's git would, or with None removes them.

    All are converted before the first is written, since one may be a filter's own script.
    """
    armed = _armed(user)
    contents = {
        path: armed.run("cat-file", "--filters", f"--path={path}", blob.id).stdout
        for path, blob in files.items()
        if blob
    }
    _remove(target, [path for path, blob in files.items() if not blob])
    entries = []
    for path, blob in files.items():
        if blob:
            (place := target.folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_whole(place, contents[path], 0o777 if blob.mode == EXECUTABLE else 0o666)
            entries.append(f"{blob.mode} {blob.id}\t{path}")
    if entries:
        target.run("update-index", "-z", "--index-info", input=nul_joined(entries))


def _remove(git: Git, paths: Collection[str]) -> None:
    for path in (each for each in paths if status_of(git.folder, each)):
        os.unlink(git.folder / path)
        for folder in (git.folder / up for up in Path(path).parents[:-1]):
            if not any(folder.iterdir()):
                folder.rmdir()
    if paths:
        git.update_index(paths, "--force-remove")


def _armed(user: Git) -> Git:
    kept = {key: value for key, value in user.config.items() if not key.startswith("filter.")}
    return replace(user, config=kept)
