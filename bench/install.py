"""Installs the peers and the real projects in the user's cache directory."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-bench"
REPOSITORY = Path(__file__).resolve().parents[1]
NODE = (22, 19)


class BenchError(Exception):
    """Why a figure cannot be had."""


def python_package(name: str, version: str, extras: str = "") -> Path:
    """The Python of an environment that holds this package."""
    return _environment(f"{name}-{version}", f"{name}{extras}=={version}")


def treadle_at(commit: str) -> Path:
    """The Python of an environment that holds Treadle as it was at a commit of this repository."""
    return _environment(f"treadle-{commit}", f"git+{REPOSITORY.as_uri()}@{commit}")


def _environment(name: str, requirement: str) -> Path:
    def build(folder: Path) -> None:
        _call(sys.executable, "-m", "venv", folder)
        _call(folder / "bin/python", "-m", "pip", "install", "-q", requirement)

    return _once(f"{name}-{sys.implementation.cache_tag}", build) / "bin/python"


def source_archive(name: str, version: str, prepare: Callable[[Path], object]) -> Path:
    """The unpacked source archive of a Python package, after `prepare` has been at it once."""

    def build(folder: Path) -> None:
        only_source = ("--no-deps", "--no-binary", name, "--dest", folder)
        _call(sys.executable, "-m", "pip", "download", "-q", *only_source, f"{name}=={version}")
        (archive,) = folder.glob("*.tar.gz")
        (folder / "source").mkdir()
        _call("tar", "xzf", archive, "-C", folder / "source", "--strip-components=1", "-o")
        archive.unlink()
        prepare(folder / "source")

    return _once(f"{name}-{version}-source", build) / "source"


def npm_package(name: str, version: str) -> Path:
    """The folder that holds this package's commands."""

    def build(folder: Path) -> None:
        path = os.pathsep.join([str(node().parent), os.environ["PATH"]])
        _call("env", f"PATH={path}", "npm", "install", "--prefix", folder, f"{name}@{version}")

    return _once(f"{name.rpartition('/')[2]}-{version}", build) / "node_modules/.bin"


def node() -> Path:
    """The machine's Node.js if it is new enough, or else conda-forge's."""
    if (found := shutil.which("node")) and node_version(Path(found)) >= NODE:
        return Path(found)

    def build(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise BenchError(f"install Node.js {NODE[0]}.{NODE[1]} or newer, or micromamba")
        _call("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"nodejs={NODE[0]}")

    return _once(f"node-{NODE[0]}", build) / "bin/node"


def node_version(program: Path) -> tuple[int, ...]:
    printed = subprocess.check_output([program, "--version"], text=True)
    return tuple(int(number) for number in printed.lstrip("v").split(".")[:2])


def _once(name: str, build: Callable[[Path], None]) -> Path:
    """The mark is written last, so an installation that was cut short starts afresh."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    # Measures that run side by side may want the same thing.
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            print(f"installing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            (folder / "installed").touch()
    return folder


def _call(*command: str | Path) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        raise BenchError(f"this failed: {' '.join(map(str, command))}")
