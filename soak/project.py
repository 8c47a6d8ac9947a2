"""A user's repository, with installed dependencies, unsaved work and a twin.

All that the user does is done to the twin too, and no agent ever sees the twin. So it shows what
the checkout should hold once a run has been taken back, or has worked elsewhere.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import venv
import zipfile
from importlib import metadata
from pathlib import Path

from soak import credentials

TEMPLATE = Path(__file__).with_name("shop")
# The check imports the first two. One has a compiled part, and one a script in `bin`.
DEPENDENCIES = ("markupsafe", "python-dotenv", "click")
IGNORED = ".venv/\n__pycache__/\n.env\ndata/\n*.db\n"
UNCOMPARED = {".git", ".venv", "__pycache__"}
# With one date, the same commit has the same id in both twins.
DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")

BEGINNING = """
git init -q --initial-branch=main
echo Shop > README; git add .; git commit -qm 'Open the shop'; git tag v1
git switch -qc wip; echo idea > idea.txt; git add .; git commit -qm 'Try an idea'
git switch -q main; echo stashed >> README; git stash -q
echo staged >> README; git add README; echo unsaved >> docs/guide.txt
mkdir -p data notes/empty; echo orders > data/orders.csv; echo rows > local.db
echo draft > draft.txt; echo plan > plan.txt; echo 'exit 0' > notes/try.sh; chmod 750 notes/try.sh
ln -s ../draft.txt notes/latest
"""
# In turn: an untracked file, a commit, an ignored file and a branch. No name is used twice, since
# undo rightly refuses to bring a deleted file back over one that the user has made since.
EDITS = (
    "mkdir -p notes; echo {n} > notes/{n}.txt",
    "echo {n} >> journal.txt; git add journal.txt; git commit -qm 'Note {n}' journal.txt",
    "echo {n} > cache-{n}.db",
    "git update-ref refs/heads/topic-{n} HEAD",
)


def git(folder: Path, *arguments: str, input: str | None = None, **env: str) -> str:
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    done = subprocess.run(
        command, input=input, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, f"git {' '.join(arguments)}: {done.stderr}"
    return done.stdout.strip()


def pack_wheels(folder: Path) -> list[Path]:
    """Makes wheels of packages that are installed here, so that pip needs no index."""
    wheels = []
    for package in map(metadata.distribution, DEPENDENCIES):
        stem = f"{package.name.replace('-', '_')}-{package.version}"
        wheels.append(folder / f"{stem}-py3-none-any.whl")
        with zipfile.ZipFile(wheels[-1], "w") as wheel:
            for file in package.files or ():
                if not {"..", "__pycache__"} & set(file.parts):
                    wheel.write(file.locate(), file)
    return wheels


class Project:
    def __init__(self, path: Path, twin: Path, record_script: str) -> None:
        self.path, self.twin = path, twin
        # The user does one thing at a time.
        self.hands = threading.RLock()
        self.edits = 0
        for folder in (path, twin):
            shutil.copytree(TEMPLATE, folder, ignore=shutil.ignore_patterns(*UNCOMPARED))
            (folder / ".gitignore").write_text(IGNORED)
            (folder / ".env").write_text(credentials.DOTENV)
            (folder / "record").write_text(record_script)
        self.do(BEGINNING)

    def install(self, wheels: list[Path]) -> None:
        """Makes `.venv`. It has the project as an editable install, which leads to this folder."""
        folder = self.path / ".venv"
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
        quietly = ["--quiet", "--no-index", "--no-compile", "--disable-pip-version-check"]
        subprocess.run([*pip, *quietly, *wheels], check=True, capture_output=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (packages / "__editable__.shop.pth").write_text(f"{self.path / 'src'}\n")

    def do(self, script: str) -> None:
        with self.hands:
            for folder in (self.path, self.twin):
                command, env = ["sh", "-ec", script], os.environ | DATES
                done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
                assert done.returncode == 0, f"the user could not `{script}`: {done.stderr}"

    def edit(self) -> None:
        with self.hands:
            n = self.edits
            self.edits += 1
            self.do(EDITS[n % len(EDITS)].format(n=n))

    def accept_merge(self) -> None:
        """Gives the twin what was merged. That fails if a commit of the user's has gone."""
        git(self.twin, "pull", "--quiet", "--ff-only", "--no-tags", str(self.path), "main")

    def git(self, *arguments: str) -> str:
        return git(self.path, *arguments)

    def branches(self, pattern: str) -> list[str]:
        """`git branch` would die if it met a worktree that is half made."""
        return self.git("for-each-ref", "--format=%(refname)", f"refs/heads/{pattern}").split()

    def tree_with(self, *arguments: str, input: str | None = None) -> str:
        """The tree of `HEAD` after a git command that changes an index, which is not the user's."""
        with tempfile.TemporaryDirectory() as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            git(self.path, "read-tree", "HEAD", **index)
            git(self.path, *arguments, input=input, **index)
            return git(self.path, "write-tree", **index)


def contents(checkout: Path) -> dict[str, str]:
    """All that a user could miss, by name: files, folders, links, refs, the stash and the index."""
    found = {"HEAD": (checkout / ".git/HEAD").read_text()}
    for folder, folders, files in os.walk(checkout):
        folders[:] = set(folders) - UNCOMPARED
        for path in (Path(folder, name) for name in (*folders, *files)):
            found[str(path.relative_to(checkout))] = f"{path.lstat().st_mode:o} {_content(path)}"
    refs = ("refs/heads", "refs/tags", "refs/stash")
    for line in git(
        checkout, "for-each-ref", "--format=%(refname) %(objectname)", *refs
    ).splitlines():
        if not line.startswith("refs/heads/treadle/"):
            name, _, found[name] = line.partition(" ")
    for line in git(checkout, "ls-files", "--stage").splitlines():
        entry, _, name = line.partition("\t")
        found[f"the index's {name}"] = entry
    found["the stash"] = git(checkout, "stash", "list", "--format=%H")
    return found


def _content(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    return "" if path.is_dir() else hashlib.sha1(path.read_bytes()).hexdigest()[:12]
