"""Real projects' sources, downloaded by name and version with the ordinary clients, once."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import pytest

# Read on import, before a test's environment is scrubbed.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-projects"


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}\n{done.stdout}{done.stderr}"
    return done.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}: see .ci/projects")


@dataclass(frozen=True)
class Source(ABC):
    name: str
    version: str

    @abstractmethod
    def download(self, folder):
        """Leaves one archive in the folder."""

    def unpack(self, destination):
        with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
            with tarfile.open(self._archive()) as archive:
                archive.extractall(folder, filter="data")
            [top] = Path(folder).iterdir()
            top.rename(destination)

    def _archive(self):
        sources = CACHE / "sources"
        sources.mkdir(parents=True, exist_ok=True)
        archive = sources / f"{type(self).__name__}-{self.name}-{self.version}"
        with (sources / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not archive.exists():
                with tempfile.TemporaryDirectory(dir=sources) as folder:
                    self.download(Path(folder))
                    [downloaded] = Path(folder).iterdir()
                    downloaded.rename(archive)
        return archive


class PyPI(Source):
    def download(self, folder):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", self.name]
        run(*pip, f"{self.name}=={self.version}", cwd=folder)


class Npm(Source):
    def download(self, folder):
        need("npm")
        run("npm", "pack", "--ignore-scripts", f"{self.name}@{self.version}", cwd=folder)


class Debian(Source):
    """The upstream archive of a source package, which Debian's own revisions leave as it is."""

    def download(self, folder):
        need("apt-get")
        options = _package_lists()
        version = self._revision(run("apt-cache", *options, "showsrc", "--only-source", self.name))
        only = ["--only-source", "--download-only", "--tar-only"]
        run("apt-get", *options, "source", *only, f"{self.name}={version}", cwd=folder)
        for packaging in folder.glob("*.debian.tar.*"):
            packaging.unlink()

    def _revision(self, records):
        found = re.search(rf"^Version: ({re.escape(self.version)}-\S+)$", records, re.MULTILINE)
        if not found:
            pytest.skip(f"needs {self.name} {self.version}, which Debian 12 has")
        return found[1]


class DebianCrate(Debian):
    """A Rust library, whose Debian package holds the crate's source."""

    def download(self, folder):
        need("apt-get")
        options, package = _package_lists(), f"librust-{self.name}-dev"
        version = self._revision(run("apt-cache", *options, "show", package))
        with tempfile.TemporaryDirectory() as scratch:
            run("apt-get", *options, "download", f"{package}={version}", cwd=scratch)
            run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
            [crate] = Path(scratch).glob("usr/share/cargo/registry/*")
            with tarfile.open(folder / "crate.tar", "w") as archive:
                archive.add(crate, crate.name)


def _package_lists():
    """Options for an apt that lists the system's mirrors, with their sources, in our cache."""
    state = CACHE / "apt"
    shutil.rmtree(state / "parts", ignore_errors=True)
    for name in ("parts", "lists/partial", "cache"):
        (state / name).mkdir(parents=True, exist_ok=True)
    for path in [*Path("/etc/apt").glob("sources.list"), *Path("/etc/apt").glob("*.list.d/*")]:
        both = re.sub(r"(?m)^Types:.*", "Types: deb deb-src", path.read_text())
        both = re.sub(r"(?m)^deb(\s.*)", r"deb\1\ndeb-src\1", both)
        (state / "parts" / path.name).write_text(both)
    options = [
        f"-oDir::Etc::SourceList={os.devnull}",
        f"-oDir::Etc::SourceParts={state}/parts",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::Cache={state}/cache",
    ]
    run("apt-get", *options, "update")
    return options
