"""The git repositories that the measures work in: two real projects, and ones made on the spot."""

import os
import subprocess
from pathlib import Path

from bench import install
from bench.contestants import versions
from treadle.workspace.git import Git

# The name and version of each project's source archive.
SMALL = ("flask", "3.1.0")
LARGE = ("homeassistant", "2022.6.7")
IDENTITY = {"user.name": "Bench", "user.email": "bench@example.invalid"}


def git_in(folder: Path) -> Git:
    """Git without the settings of whoever runs the benchmark."""
    return Git(folder.resolve(), {"GIT_CONFIG_GLOBAL": os.devnull}, IDENTITY)


def commit_all(folder: Path) -> Git:
    """Makes the folder a repository, with one commit of the files that are not ignored."""
    git = git_in(folder)
    for command in (("init",), ("add", "."), ("commit", "--allow-empty", "-qm", "Files")):
        git.run(*command)
    return git


def check_out(project: tuple[str, str], folder: Path) -> Git:
    """Fills an empty folder with a real project's repository, packed as after a clone."""
    name, version = project
    packed = install.source_archive(name, version, prepare=lambda it: commit_all(it).run("gc"))
    subprocess.run(["cp", "-a", f"{packed}/.", folder], check=True)
    git = git_in(folder)
    git.run("update-index", "--refresh")
    versions[name] = f"{version} ({count_files(git):,} files)"
    return git


def count_files(git: Git) -> int:
    return len(git.fields("ls-files", "-z"))
