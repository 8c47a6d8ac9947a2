"""Whether a session's commands are confined, and to what. Other features call `confine`."""

import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.jobs.job import Launch
from treadle.jobs.sandbox import temp_folders
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import Missing
from treadle.jobs.sandbox.layout import Layout, access
from treadle.policy import paths
from treadle.runtime.permissions import rules_for
from treadle.runtime.seal import OUTPUTS
from treadle.runtime.session import Session
from treadle.sandbox import credentials
from treadle.sandbox.availability import Sandboxes, objection
from treadle.sandbox.network import connect, networked, offline
from treadle.settings.home import check_disk_space
from treadle.settings.project import CLAUDE_CONTROLS, PROJECT_FOLDER, claude_home, project_root
from treadle.store.sessions import CHILD_MARK, EVAL, REVIEW
from treadle.util import git_folders
from treadle.util.files import Resolver, digest, under

if TYPE_CHECKING:
    from treadle.workspace.worktrees.worktree import Worktree

PROJECT_CONTROLS = (PROJECT_FOLDER, ".mcp.json", *CLAUDE_CONTROLS)


def originals_folder(session: Session) -> Path:
    """Copies of the run's protected files, from which its commands may restore them."""
    folder = session.runtime.home / "originals" / session.row.root
    if not session.state.settings.grant.seal:
        return folder
    # The runs of one evaluation must not see each other's. A run's attempts share its baseline.
    return folder / digest(CHILD_MARK.join(session.id.split(CHILD_MARK)[:2]), 16)


def wanted(session: Session) -> bool:
    by_mode = session.state.settings.grant.mode in ("auto", "read-only")
    # An evaluation's only commands are its tasks' set-ups, which a stranger may have written.
    insists = offline(session) or session.row.kind == EVAL
    return insists or (by_mode and session.environment.config.sandbox.enabled)


def may_leave(session: Session) -> bool:
    return not (session.state.settings.grant.mode == "read-only" or offline(session))


def closed_credentials(session: Session) -> set[str]:
    """The names of the run's stored credentials that the sandbox keeps from its commands."""
    kept, found = session.environment.variables, session.runtime.shared(Sandboxes).found
    if kept is None or not wanted(session) or isinstance(found, Missing):
        return set()
    return set(kept.record.credentials).difference(credentials.allowed(session))


async def applies(session: Session) -> bool:
    """Whether a command started now is confined. Raises `ToolError` if it must be and cannot."""
    if not wanted(session):
        return False
    found = await session.runtime.shared(Sandboxes).find()
    if isinstance(found, Missing) and (
        offline(session) or session.environment.config.sandbox.required
    ):
        raise ToolError(f"This run requires a sandbox, and {found} Nothing ran.")
    return not isinstance(found, Missing)


async def confine(
    session: Session,
    launch: Launch,
    extra_writable: Iterable[Path] = (),
    *,
    scratch_home: bool = False,
) -> Launch:
    """Returns the launch inside the session's sandbox, or unchanged where none applies.

    Start it at once. `extra_writable` folders must exist, and may lie inside Treadle's home. They
    are really written, even in `read-only`. With `scratch_home`, it can add files to the user's
    home, as some test runners must, and they are thrown away.
    """
    if not await applies(session):
        if why := await objection(session):
            raise ToolError(f"Denied: {why}. Nothing ran.")
        return launch
    return await enclose(session, launch, extra_writable, scratch_home=scratch_home)


async def enclose(
    session: Session,
    launch: Launch,
    extra_writable: Iterable[Path] = (),
    *,
    lasts: bool = False,
    scratch_home: bool = False,
) -> Launch:
    """As `confine`, whatever the mode.

    A process that `lasts` from call to call gets no layer over a read-only workspace, under which
    it would miss later changes.
    """
    try:
        return await _enclose(session, launch, extra_writable, lasts, scratch_home)
    except OSError:
        # Nothing has run, so the command waits for room, and costs the model no step.
        check_disk_space(session.runtime.home)
        raise


async def _enclose(
    session: Session,
    launch: Launch,
    extra_writable: Iterable[Path],
    lasts: bool,
    scratch_home: bool,
) -> Launch:
    sandboxes = session.runtime.shared(Sandboxes)
    backend, own = await sandboxes.find(), sandboxes.resources_of(session.id)
    if isinstance(backend, Missing):
        raise ToolError(f"This command was allowed only in a sandbox, and {backend} Nothing ran.")
    own.prepare()
    launch, layout = await asyncio.to_thread(_restricted, session, launch, own.temp, extra_writable)
    launch, layout, holder = await connect(session, backend, own, launch, layout)
    folder, mounts = Path(launch.cwd).resolve(), isinstance(backend, Bubblewrap)
    project = (folder, project_root(folder))
    if any(project[1] in path.parents for path in layout.hidden):
        from treadle.sandbox.stand_ins import for_git

        home = session.runtime.home
        layout = await asyncio.to_thread(for_git, layout, project[1], home, mounts=mounts)
    for hooks in (path for path in layout.protected if path.name.endswith("husky")):
        from treadle.sandbox import husky

        launch, layout = await asyncio.to_thread(
            husky.arrange, launch, layout, hooks, mounts=mounts
        )
    worktree = _worktree_for(session, folder)
    if worktree and session.state.settings.grant.mode != "read-only":
        from treadle.sandbox.worktree_git import opened

        layout = await asyncio.to_thread(opened, layout, worktree, mounts=mounts)
    if lasts:
        layout = replace(layout, readable=(*layout.readable, *layout.discarded), discarded=())
    elif layout.discarded:
        from treadle.jobs.sandbox.throwaway_writes import arrange

        launch, layout = await asyncio.to_thread(arrange, backend, launch, layout, project[1])
    caches = sandboxes.layers(session.id)
    launch, layout = await caches.lay(backend, launch, layout, project, holder)
    if not isinstance(backend, Bubblewrap):
        return backend.wrap(launch, layout)
    if scratch_home and os.path.isabs(user := launch.env.get("HOME", "")):
        layout = layout.with_scratch(Path(user).resolve())
    return await asyncio.to_thread(backend.wrap, launch, layout, holder)


def share_temp(session: Session) -> Path:
    """Readies the session's temporary folder for the file tools."""
    own, cwd = session.runtime.shared(Sandboxes).resources_of(session.id), session.cwd.resolve()
    own.prepare()
    root, launch = project_root(cwd), Launch(("sh",), cwd, session.command_env())
    kept = [own.temp, root, session.project, *_listed(session, ())]
    kept += [*filter(None, [git_folders.git_folder(root)]), *_installations(launch, cwd)]
    temp_folders.keep(own.temp, (*Resolver().all(kept), *kept))
    return own.temp


async def refusal(session: Session, directory: Path, command: str, output: str) -> str:
    """What to add to the output of a confined command, if the sandbox refused it something."""
    from treadle.sandbox import refusals

    if not (lines := refusals.complaints(output)):
        return ""

    def explain() -> str:
        launch = Launch(("sh",), directory, session.command_env(directory))
        temp = session.runtime.shared(Sandboxes).resources_of(session.id).temp
        _, layout = _restricted(session, launch, temp, ())
        cwd = directory.resolve()
        unreadable, unwritable = paths.denied(rules_for(session), cwd)
        denied = Resolver().all([*unreadable, *unwritable])
        return refusals.explain(
            layout, cwd, project_root(cwd), command, lines, denied, may_leave=may_leave(session)
        )

    return await asyncio.to_thread(explain)


def unwritable(session: Session, top: Path, names: Iterable[str]) -> list[str]:
    """Picks those of the paths from `top` that a confined command cannot change."""
    launch = Launch(("sh",), session.cwd, session.command_env())
    temp = session.runtime.shared(Sandboxes).resources_of(session.id).temp
    grants = _restricted(session, launch, temp, ())[1].grants()
    return [name for name in names if access(top / name, grants) != "write"]


def _worktree_for(session: Session, folder: Path) -> "Worktree | None":
    """The worktree that a command in `folder` may commit in."""
    from treadle.workspace.worktrees.worktree import Worktree

    around = (
        Worktree.around(session.runtime.home, at) for at in Resolver().all([folder, session.cwd])
    )
    return next(filter(None, around), None)


def _restricted(
    session: Session, launch: Launch, temp: Path, extra: Iterable[Path]
) -> tuple[Launch, Layout]:
    layout = _layout(session, launch, temp, extra)
    for feature in session.feature_set.using("restrict"):
        launch, layout = feature.restrict(launch, layout)
    if seal := session.state.settings.grant.seal:
        from treadle.sandbox.seal import sealed

        return sealed(session, seal, launch, layout)
    return launch, layout


def _layout(session: Session, launch: Launch, temp: Path, extra: Iterable[Path]) -> Layout:
    from treadle.policy.git_hooks import hook_paths
    from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, WorkingCopy
    from treadle.workspace.worktrees.worktree import Worktree

    resolve = Resolver()
    home, cwd, folder = session.runtime.home, resolve.one(session.cwd), Path(launch.cwd)
    # The two differ for a check in another checkout, such as a worker's.
    root, own_root = project_root(cwd), project_root(folder)
    tops = dict.fromkeys([root, own_root])
    git = [each for each in [git_folders.git_folder(root)] if each]
    unreadable, unwritable = paths.denied(rules_for(session), cwd)
    if own_root != root:
        unreadable += paths.denied(rules_for(session), resolve.one(folder))[0]
    worktree = Worktree.around(home, own_root)
    copy = (worktree and worktree.copy) or WorkingCopy()
    # So that whatever still leads to the user's code fails, and never passes in its place.
    checkouts = resolve.all(copy.checkouts)
    hidden = (*resolve.all([home, *unreadable]), *checkouts)
    # To git a hidden checkout looks emptied, and `git commit -a` there would commit that.
    hidden += tuple(each / "index" for each in git if each.parent in checkouts)
    environments = [worktree.folder / ENVIRONMENTS] if worktree else []

    # From a worktree, the repository is open only as far as `worktree_git` opens it.
    apart = _worktree_for(session, folder)
    own_git = [each for each in git if not apart or under(each, (apart.path,))]

    writable, discarded = list(extra), []
    if session.state.settings.grant.mode == "read-only":
        discarded = [own_root, *git, *environments]
        writable += [worktree.path] if worktree and session.row.kind == REVIEW else []
    else:
        # Where the command works in a worktree, the session itself may be in a hidden checkout.
        is_hidden = cwd != folder and under(cwd, checkouts) and not Worktree.around(home, cwd)
        # An evaluation only sets up its copies.
        is_hidden |= session.row.kind == EVAL
        writable += [*([] if is_hidden else [cwd]), *_listed(session, hidden), *own_git]
    if under(resolve.one(folder), resolve.all(writable)):
        writable += environments

    protected = [Path(path) for path in unwritable]
    folders = dict.fromkeys(each for each in (root, cwd, own_root, folder) if each not in checkouts)
    protected += [each / name for each in folders for name in PROJECT_CONTROLS]
    # A link could be replaced, unless its folder is protected too.
    protected += [at.parent for at in protected if at.parent.name == ".claude" and at.is_symlink()]
    protected.append(claude_home() / "settings.json")
    protected += [top / ".git" for top in tops if (top / ".git").is_file()]
    for each in () if discarded else own_git:
        protected += git_folders.control_files(each)
    # A worktree's hooks reach the user's checkout only by a merge.
    protected += () if apart or discarded else hook_paths(root)

    # The home is hidden, but not the worktree in it that the command works in.
    readable = [top for top in tops if Worktree.around(home, top)]
    outputs = OUTPUTS.get(session.state) or ()
    readable += [session.runtime.job_client.job(key).output_path for key in outputs]
    readable += [home / "skills", originals_folder(session)]
    if worktree:
        readable += [*map(Path, copy.readable), *git, *environments]
        readable.append(Path(__file__).parents[1] / "kernel/program")
    links = tuple(map(Path, copy.neighbours))
    needed = [root, own_root, folder, *git, *resolve.all(links), *_installations(launch, cwd)]
    return Layout(
        temp,
        writable=resolve.all(writable),
        protected=resolve.all(protected),
        hidden=hidden,
        readable=resolve.all(readable),
        needed=(*resolve.all(needed), *needed),
        network=networked(session),
        offline=offline(session),
        checkouts=checkouts,
        links=links,
        discarded=_outermost(resolve.all(discarded), resolve.all(writable)),
    )


def _listed(session: Session, hidden: tuple[Path, ...]) -> list[Path]:
    """The config's `writable`, which opens nothing that is hidden."""
    listed = [Path(path).expanduser() for path in session.environment.config.sandbox.writable]
    # One inside the workspace is writable already, and a command could make it a link.
    listed = [path for path in listed if not path.is_relative_to(session.cwd.resolve())]
    return [path for path in Resolver().all(listed) if not under(path, hidden)]


def _outermost(folders: tuple[Path, ...], but: tuple[Path, ...]) -> tuple[Path, ...]:
    """The folders that exist, and lie neither in another nor in one of `but`."""
    outer = [each for each in folders if set(folders).isdisjoint(each.parents)]
    return tuple(each for each in outer if each.is_dir() and each.name and not under(each, but))


def _installations(launch: Launch, cwd: Path) -> Iterator[Path]:
    """Where the programs that a command may want are, and the files that they read."""
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1])
    yield from (Path("/etc/resolv.conf"), Path("/run/current-system"))
    names = ("PATH", "PYTHONPATH", "HOME", "VIRTUAL_ENV", "CONDA_PREFIX")
    entries = (each for name in names for each in launch.env.get(name, "").split(os.pathsep))
    listed = map(Path, filter(None, entries))
    programs = [Path(launch.argv[0]), cwd / ".venv/bin/python"]
    programs = [program for program in programs if program.is_absolute()]
    for folder in (*listed, *(each.parent for each in (*programs, *Resolver().all(programs)))):
        if folder.is_absolute():
            yield from (folder, folder.parent) if folder.name == "bin" else (folder,)
