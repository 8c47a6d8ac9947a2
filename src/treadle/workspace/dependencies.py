"""Installed dependencies: which folders hold them, and which of the project's code they lead to."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

SITES = "lib*/p*/*-packages"
# Where a version manager keeps its Pythons, from the folder above its shims.
MANAGED = ("versions/*", "installs/python/*")
_QUOTED_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")
_LOCAL_URL = re.compile(r'"url": *"file://([^"]+)"')


def is_venv(path: Path) -> bool:
    return os.path.isfile(path / "pyvenv.cfg")


def holds_dependencies(path: Path) -> bool:
    is_environment = is_venv(path) or os.path.isdir(path / "conda-meta")
    return is_environment or (path.name == "node_modules" and os.path.isdir(path))


def named_venvs(env: Mapping[str, str]) -> list[Path]:
    names = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
    named = (Path(env[name]) for name in names if os.path.isabs(env.get(name, "")))
    return list(filter(is_venv, named))


def managed_venv(project: Path, env: Mapping[str, str]) -> Path | None:
    """The one that Poetry or Pipenv keeps for that folder. From any other, they would not find it.

    Neither is asked, since both load code that a project names.
    """
    home = Path(env.get("HOME", "/"))
    found: list[Path] = []
    if (project / "pyproject.toml").is_file():
        caches = (Path(env.get("XDG_CACHE_HOME") or home / ".cache"), home / "Library/Caches")
        folders = [cache / "pypoetry/virtualenvs" for cache in caches]
        folders += [Path(env[name]) for name in ["POETRY_VIRTUALENVS_PATH"] if env.get(name)]
        folders += [
            Path(env[name], "virtualenvs") for name in ["POETRY_CACHE_DIR"] if env.get(name)
        ]
        found += (each for at in folders for each in at.glob(f"*-{folder_mark(project)}-py*"))
    if (project / "Pipfile").is_file():
        data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
        folders = [Path(env.get("WORKON_HOME") or data / "virtualenvs"), home / ".virtualenvs"]
        found += (
            each for at in folders for each in at.glob(f"*-{folder_mark(project / 'Pipfile')}*")
        )
    return max(filter(is_venv, found), key=os.path.getmtime, default=None)


def folder_mark(path: Path) -> str:
    """What both tools put in the name of an environment."""
    return base64.urlsafe_b64encode(hashlib.sha256(bytes(path)).digest())[:8].decode()


def sites_of(prefix: Path) -> list[Path]:
    return list(dict.fromkeys(site.resolve() for site in prefix.glob(SITES)))


def sites_in_reach(env: Mapping[str, str]) -> list[Path]:
    """The package folders of every Python that a command could start by name. None is run."""
    home = Path(env.get("HOME", "/"))
    prefixes = [Path(env.get("PYTHONUSERBASE") or home / ".local"), *home.glob("Library/Python/*")]
    for folder in map(Path, filter(os.path.isabs, env.get("PATH", "").split(os.pathsep))):
        prefixes += [folder.parent, Path(os.path.realpath(folder / "python3")).parent.parent]
        if folder.name == "shims":
            prefixes += (each for pattern in MANAGED for each in folder.parent.glob(pattern))
    return list(dict.fromkeys(site for each in dict.fromkeys(prefixes) for site in sites_of(each)))


def editable_sources(site: Path, ours: Callable[[Path], bool]) -> Iterator[Path]:
    """The project's folders from which that site's editable installs import, as they are spelt."""
    for file in site.glob("*.pth"):
        lines = (Path(os.path.normpath(site / line.strip())) for line in _text(file).splitlines())
        yield from (path for path in lines if not path.is_relative_to(site) and ours(path))
    for file in site.glob("*editable*.py"):
        for path in map(Path, _QUOTED_PATH.findall(_text(file))):
            package = path.parent if path.name == "__init__.py" else path
            is_importable = (package / "__init__.py").exists() or path.with_suffix(".py").exists()
            if is_importable and ours(package.parent):
                yield package.parent


def installed_from(site: Path) -> Iterator[Path]:
    """The local folders that its packages were built from."""
    for file in site.glob("*.dist-info/direct_url.json"):
        yield from (Path(unquote(path)) for path in _LOCAL_URL.findall(_text(file)))


def _text(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes()) if file.is_file() else ""
    return ""
