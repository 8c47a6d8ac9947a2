"""Keeps the tokens in the package managers' settings out of the sandbox, and leaves the rest."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from treadle.core.grant import PUBLISHES
from treadle.jobs.job import Launch
from treadle.jobs.network import managers
from treadle.jobs.sandbox.layout import Layer, Layout, access
from treadle.runtime import allowed_hosts, questions
from treadle.runtime.session import Session, current_work
from treadle.settings.project import project_root
from treadle.workspace.git import Git, GitError

# Where no file can be shown in another's place, these lead a tool to the copy of a user's file.
POINTERS = {
    ".npmrc": "npm_config_userconfig",
    "pip.conf": "PIP_CONFIG_FILE",
    "uv.toml": "UV_CONFIG_FILE",
}
# A session searches a project no more often than this. Its commands have no token to add to it.
SEARCH_SECONDS = 60


def given(session: Session) -> bool:
    """Whether the user has allowed them: to the run, or to the call at work, which publishes."""
    call = session.state.calls.get(current_work.get())
    if call and call.question and call.answer in (questions.ALLOW, questions.ALWAYS):
        said = call.question.text.removeprefix(f"Allow {call.question.action}")
        if said.startswith(f"\n({PUBLISHES})"):
            return True
    return allowed_hosts.TOKENS in allowed_hosts.allowed(session)


def exist(env: Mapping[str, str], directory: Path) -> bool:
    """Whether a command that runs there is kept from any."""
    files = managers.Settings(env).files | _project_files([directory], object())
    return bool(_cleaned(files)) or managers.variables_without_tokens(env, files.values()) != env


def withhold(
    launch: Launch,
    layout: Layout,
    user_files: dict[Path, str],
    project: Path,
    copies: Path,
    mounts: bool,
) -> tuple[Launch, Layout]:
    """Each file with a token is hidden. With `mounts`, a copy without it takes its place."""
    occasion = (copies, time.monotonic() // SEARCH_SECONDS)
    files = user_files | managers.read(managers.environment_files(launch.env))
    files |= _project_files([Path(launch.cwd), project], occasion)
    env = managers.variables_without_tokens(launch.env, files.values())
    grants = layout.grants()
    cleaned = {at: text for at, text in _cleaned(files).items() if access(at, grants) != "hide"}
    made = {path: _copy(text, path, copies) for path, text in cleaned.items()}
    layout = replace(layout, hidden=(*layout.hidden, *made))
    if mounts:
        layers = (*layout.layers, *(Layer(path, copy) for path, copy in made.items()))
        return replace(launch, env=env), replace(layout, layers=layers)
    env |= {
        POINTERS[path.name]: str(copy)
        for path, copy in made.items()
        if path.name in POINTERS and path in user_files
    }
    return replace(launch, env=env), replace(layout, readable=(*layout.readable, *made.values()))


def _project_files(directories: list[Path], occasion: object) -> dict[Path, str]:
    """What takes time to find out is found out once for each `occasion`."""
    folders = {each for directory in directories for each in (directory, project_root(directory))}
    files = managers.read(folder / name for folder in folders for name in managers.PROJECT_FILES)
    for top in set(map(project_root, directories)):
        files |= managers.read(_search(top, occasion))
    for path in _cleaned(files):
        # Git would show the token anyway, and would take a copy without it for a change.
        if _is_tracked(path, files[path], occasion):
            del files[path]
    return files


@lru_cache(64)
def _search(top: Path, occasion: object) -> list[str]:
    return managers.project_files(top)


@lru_cache(1024)
def _is_tracked(path: Path, text: str, occasion: object) -> bool:
    with suppress(GitError):
        # A command can have made this repository, so git must not fetch what it lacks.
        git = Git(path.parent, {"GIT_ALLOW_PROTOCOL": "none"})
        return git.run("cat-file", "blob", f":./{path.name}").stdout == os.fsencode(text)
    return False


def _cleaned(files: dict[Path, str]) -> dict[Path, str]:
    texts = {path: managers.without_tokens(path.name, text) for path, text in files.items()}
    return {path: text for path, text in texts.items() if text != files[path]}


def _copy(text: str, original: Path, folder: Path) -> Path:
    """Written anew each time, and whole: commands of one session can start at once."""
    folder.mkdir(exist_ok=True)
    copy = folder / f"{hashlib.sha256(bytes(original)).hexdigest()[:16]}-{original.name}"
    draft = folder / os.urandom(8).hex()
    draft.write_bytes(os.fsencode(text))
    draft.chmod(0o400)
    return draft.replace(copy)
