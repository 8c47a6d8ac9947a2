"""Which of the package managers' settings hold tokens, and whether a command may have those."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from treadle.core.grant import PUBLISHES
from treadle.jobs.job import Launch
from treadle.jobs.network import package_settings
from treadle.runtime import questions
from treadle.runtime.concurrency import current_work
from treadle.runtime.session import Session
from treadle.sandbox import allowed_hosts
from treadle.settings.project import project_root
from treadle.workspace.git import Git, GitError

# Where no file can be shown in another's place, these lead a tool to the copy of a user's file.
POINTERS = {
    ".npmrc": "npm_config_userconfig",
    "pip.conf": "PIP_CONFIG_FILE",
    "uv.toml": "UV_CONFIG_FILE",
}
# A project is searched no more often than this. Confined commands have no token to add to it.
SEARCH_SECONDS = 60


def given(session: Session) -> bool:
    """Whether the user has allowed the tokens: to the run, or to the call that now publishes."""
    call = session.state.calls.get(current_work.get())
    if call and call.question and call.answer in (questions.ALLOW, questions.ALWAYS):
        said = call.question.text.removeprefix(f"Allow {call.question.action}")
        if said.startswith(f"\n({PUBLISHES})"):
            return True
    return allowed_hosts.TOKENS in allowed_hosts.allowed(session)


def exist(env: Mapping[str, str], directory: Path) -> bool:
    """Whether a command that runs there is kept from any token."""
    files = package_settings.PackageSettings(env).files | _project_files([directory], object())
    if cleaned(files):
        return True
    return package_settings.variables_without_tokens(env, files.values()) != env


def files_for(launch: Launch, user_files: dict[Path, str], project: Path) -> dict[Path, str]:
    """The package managers' settings that a command may read."""
    files = user_files | package_settings.read(package_settings.environment_files(launch.env))
    return files | _project_files([Path(launch.cwd), project], _occasion())


def found_in(directories: list[Path]) -> list[str]:
    """The settings of the projects around them, whether or not git tracks those."""
    tops = set(map(project_root, directories))
    return [path for top in tops for path in _search(top, _occasion())]


def pointers(copies: Mapping[Path, Path], user_files: dict[Path, str]) -> dict[str, str]:
    return {
        POINTERS[path.name]: str(copy)
        for path, copy in copies.items()
        if path.name in POINTERS and path in user_files
    }


def _occasion() -> object:
    return time.monotonic() // SEARCH_SECONDS


def _project_files(directories: list[Path], occasion: object) -> dict[Path, str]:
    """Reads the projects' settings. What is slow to find out is found once for each `occasion`."""
    folders = {each for directory in directories for each in (directory, project_root(directory))}
    files = package_settings.read(
        folder / name for folder in folders for name in package_settings.PROJECT_FILES
    )
    for top in set(map(project_root, directories)):
        files |= package_settings.read(_search(top, occasion))
    for path in cleaned(files):
        # Git would show the token anyway, and would take a copy without it for a change.
        if _is_tracked(path, files[path], occasion):
            del files[path]
    return files


@lru_cache(64)
def _search(top: Path, occasion: object) -> list[str]:
    return package_settings.project_files(top)


@lru_cache(1024)
def _is_tracked(path: Path, text: str, occasion: object) -> bool:
    with suppress(GitError):
        # A command can have made this repository, so git must not fetch what it lacks.
        git = Git(path.parent, {"GIT_ALLOW_PROTOCOL": "none"})
        return git.run("cat-file", "blob", f":./{path.name}").stdout == os.fsencode(text)
    return False


def cleaned(files: dict[Path, str]) -> dict[Path, str]:
    texts = {path: package_settings.without_tokens(path.name, text) for path, text in files.items()}
    return {path: text for path, text in texts.items() if text != files[path]}
