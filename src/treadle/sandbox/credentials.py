"""Takes the credentials out of a confined command's variables, and out of the settings it reads."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.job import Launch
from treadle.jobs.network import managers
from treadle.jobs.sandbox.layout import Layer, Layout, access, under
from treadle.runtime import permissions
from treadle.runtime.session import Session
from treadle.sandbox import closed_variables, mixed_files, registry_tokens
from treadle.settings.project import project_root
from treadle.util.files import write_whole


def withhold(
    session: Session,
    launch: Launch,
    layout: Layout,
    user_files: dict[Path, str],
    copies: Path,
    mounts: bool,
) -> tuple[Launch, Layout]:
    """Each file with a token is hidden. With `mounts`, a copy without it takes its place."""
    project, env = Path(session.state.settings.project), dict(launch.env)
    folders, closed = [Path(launch.cwd), project], permissions.closed_for(session)
    settings = registry_tokens.files_for(launch, user_files, project)
    configs = mixed_files.git_configs(env, folders)
    kept = set(closed_variables.allowed(session))
    # Without mounts these stay as they are, since git does not run with its config hidden.
    texts = mixed_files.cleaned(_outside(mixed_files.shell_files(env), folders)) if mounts else {}
    if registry_tokens.given(session) and not layout.offline:
        kept |= managers.token_variables(env, settings.values())
    else:
        texts |= registry_tokens.cleaned(settings)
        texts |= mixed_files.cleaned(_outside(configs, folders)) if mounts else {}
        named = {name: env[name] for name in kept if name in env}
        env = managers.variables_without_tokens(env, settings.values())
        env |= mixed_files.git_variables(env) | named
    if layout.offline:
        env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    env = closed_variables.without_credentials(env, kept)
    if mixed_files.signs(env, configs):
        env |= mixed_files.unsigned(env)

    grants = layout.grants()
    made = {
        path: _copy(text, path, copies)
        for path, text in texts.items()
        if access(path, grants) != "hide" and not closed.is_opened(str(path))
    }
    layout = replace(layout, hidden=(*layout.hidden, *made))
    if mounts:
        layers = (*layout.layers, *(Layer(path, copy) for path, copy in made.items()))
        return replace(launch, env=env), replace(layout, layers=layers)
    env |= registry_tokens.pointers(made, user_files)
    return replace(launch, env=env), replace(layout, readable=(*layout.readable, *made.values()))


def _outside(files: dict[Path, str], folders: list[Path]) -> dict[Path, str]:
    """The project's own are for its commands to use and to change. The masks cover those."""
    roots = tuple(map(project_root, folders))
    return {at: text for at, text in files.items() if ".git" in at.parts or not under(at, roots)}


def _copy(text: str, original: Path, folder: Path) -> Path:
    """Written anew each time, and whole: commands of one session can start at once."""
    copy = folder / f"{hashlib.sha256(bytes(original)).hexdigest()[:16]}-{original.name}"
    write_whole(copy, text, 0o400, sync=False)
    return copy
