"""Git in the user's own repository, with its settings but none of the programs that they name."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from treadle.workspace.git import Git, joined

# Each key that names a program, and what stands in for it. A merge that needs one conflicts.
DISARMED = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "false"},
}
NAMELESS = {"user.name": "Treadle", "user.email": "treadle@localhost"}
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def open_checkout(top: Path, *locks: int, seconds: float | None = None) -> Git:
    git = Git(top, {"GIT_OPTIONAL_LOCKS": "0"}, locks=locks)
    config = {"user.useConfigOnly": "true"}
    keys = git.fields("config", "-z", "--list", "--name-only", seconds=seconds)
    for key in keys:
        section, name = key.partition(".")[0], key.rpartition(".")[2]
        if name in DISARMED.get(section, ()):
            config[key] = DISARMED[section][name]
    config |= {key: value for key, value in NAMELESS.items() if key not in keys}
    return replace(git, config=config)


def commit_id(git: Git, name: str) -> str | None:
    return git.text("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}", ok=(0, 1)) or None


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    return git.run("merge-base", "--is-ancestor", older, newer, ok=(0, 1)).returncode == 0


def current_branch(git: Git) -> str | None:
    return (
        git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix("refs/heads/") or None
    )


def uncommitted(git: Git) -> list[str]:
    """A repository within is listed as a folder, with "/" at its end."""
    options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty")
    return [line[3:] for line in git.fields("status", *options)]


def notice_every_file(git: Git) -> None:
    """Clears the index's marks that make git pass over a file's changes."""
    tagged = [(line[0], line[2:]) for line in git.fields("ls-files", "-z", "-v")]
    marked = {
        "--no-assume-unchanged": [path for tag, path in tagged if tag in "hs"],
        # A sparse checkout marks the files that it leaves out.
        "--no-skip-worktree": [
            path for tag, path in tagged if tag in "Ss" and os.path.lexists(git.folder / path)
        ],
    }
    for option, paths in marked.items():
        if paths:
            git.run("update-index", option, "-z", "--stdin", input=joined(paths))


def checkouts(git: Git) -> list[Path]:
    """Every checkout of the repository, this one included."""
    found = [git.folder]
    for entry in git.text("worktree", "list", "--porcelain", "-z").split("\0\0"):
        path, *facts = entry.split("\0")
        # For a submodule or a bare repository, git lists the git folder.
        if facts and os.path.exists(f"{path.removeprefix('worktree ')}/.git"):
            found.append(Path(path.removeprefix("worktree ")))
    return list(dict.fromkeys(path.resolve() for path in found))


def is_busy(git: Git) -> bool:
    """Whether a merge, a rebase or the like is under way."""
    folder = Path(git.text("rev-parse", "--absolute-git-dir"))
    return any((folder / name).exists() for name in UNDER_WAY) or bool(git.text("ls-files", "-u"))


def filtered(git: Git, paths: Collection[str]) -> set[str]:
    """Those that only a program such as git-lfs can convert between the disk and a commit."""
    names = {key.rpartition(".")[0] for key in git.config if key.startswith("filter.")}
    if not names:
        return set()
    found = git.fields("check-attr", "-z", "--stdin", "filter", input=joined(paths))
    return {p for p, name in zip(found[::3], found[2::3], strict=True) if f"filter.{name}" in names}
