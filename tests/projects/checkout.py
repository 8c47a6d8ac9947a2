"""A user's checkout of a real project, with the user's shell in it."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.projects.bugs import SYMPTOM
from tests.projects.sources import need, run

# Where a package manager keeps a diary of its own use, which asking it for a setting adds to.
DIARIES = (".npm/_logs", ".config/go/telemetry")


class Checkout:
    """Made as a repository, installed, and with a check that passes."""

    def __init__(self, layout, folder):
        need(*layout.needs)
        self.layout, self.folder, self.env = layout, folder, {}
        self._unpack()
        self.git("init", "-q", "-b", "main")
        self._commit("Import the project")
        # A build may take its version from the latest tag.
        self.git("tag", f"v{next(iter(layout.sources.values())).version}")
        self._type(layout.install)
        show = [sys.executable, "-Ic", "import json, os; print(json.dumps(dict(os.environ)))"]
        self.env = json.loads(self._type(f"{layout.activate}\n{shlex.join(show)}"))
        self._commit("Set the project up")
        self.sound, self.broken = layout.bug.passages((folder / layout.bug.path).read_text())
        self.assert_passes()

    def git(self, *arguments):
        return run("git", *arguments, cwd=self.folder)

    def seed_bug(self):
        path = self.folder / self.layout.bug.path
        path.write_text(path.read_text().replace(self.sound, self.broken))
        self._commit("Seed a bug")
        self._type(self.layout.reinstall)
        checked = self._shell(self.layout.check)
        assert checked.returncode != 0 and SYMPTOM in checked.stdout, checked.stdout

    def assert_passes(self, *, after_edit=False):
        if after_edit:
            self._type(self.layout.reinstall)
        self._type(self.layout.check)
        assert self.git("status", "--porcelain") == ""

    def state(self):
        """All that is the user's: the checkout, environments, caches, the branch and the index."""
        home = Path.home()
        others = {Path(os.environ["TREADLE_HOME"]), self.folder / ".git"}
        others |= {home / diary for diary in DIARIES}
        state = {
            "branch": self.git("log", "-1", "--format=%H") + self.git("status", "-sb"),
            "index": self.git("ls-files", "--stage"),
            "git config": self.git("config", "--local", "--list"),
        }
        for parent, folders, files in os.walk(home):
            folders[:] = [name for name in folders if Path(parent, name) not in others]
            for path in (Path(parent, name) for name in folders + files):
                if path.is_symlink():
                    state[str(path)] = os.readlink(path)
                elif path.is_file():
                    state[str(path)] = path.stat().st_mode, hashlib.sha1(path.read_bytes()).digest()
        return state

    def changes_since(self, before):
        return sorted({name for name, _ in before.items() ^ self.state().items()})

    def files_committed_to(self, branch):
        return set(self.git("log", "--format=", "--name-only", f"main..{branch}").split())

    def _unpack(self):
        for place, source in self.layout.sources.items():
            (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            source.unpack(self.folder / place)
        # Only a source distribution has this file, and a build would prefer it to git.
        (self.folder / "PKG-INFO").unlink(missing_ok=True)
        with (self.folder / ".gitignore").open("a") as file:
            print("", *self.layout.ignore.split(), sep="\n", file=file)

    def _commit(self, message):
        self.git("add", "--all")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def _shell(self, commands):
        return subprocess.run(
            ["bash", "-ec", commands],
            cwd=self.folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _type(self, commands):
        done = self._shell(commands)
        assert done.returncode == 0, f"{commands}\n{done.stdout}"
        return done.stdout
