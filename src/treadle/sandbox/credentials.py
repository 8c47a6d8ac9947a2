"""Keeps the user's credentials from confined commands, says so, and has their values masked.

Files that hold them are hidden, variables are dropped unless the user names them, and settings that
commands need are shown without them. `policy/credential_guard.py` keeps the file tools from them.
"""

import asyncio
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from treadle.core.credentials import credentials
from treadle.core.grant import Action, Verdict
from treadle.core.keys import Note, Option
from treadle.core.regex import lazy_compile
from treadle.jobs.job import Launch
from treadle.jobs.network import package_settings
from treadle.jobs.sandbox.layout import Layer, Layout, access
from treadle.policy import dotfiles, secret_values
from treadle.policy.credential_guard import files_in
from treadle.runtime.feature import Feature
from treadle.runtime.permissions import policy_for
from treadle.runtime.secrets import Secrets
from treadle.runtime.session import Session
from treadle.sandbox import registry_tokens
from treadle.settings.project import project_root
from treadle.tools.base import Outcome
from treadle.util.encodings import for_finding_secrets, marked
from treadle.util.files import digest, under, write_whole

# The names that the user has been told a check does not get.
WITHHELD = Note[list[str]]("credentials.withheld")
# A file that the user writes is masked this much later.
LOOK_SECONDS = 5
MAX_MASKED_BYTES = 128_000
CLOSED = (
    "Commands do not get these variables, which hold credentials: {}. If the task needs one, "
    "tell the user to name it in `env` under [sandbox] in the config."
)
UNSIGNED = (
    "Signing keys are closed to commands, so git makes unsigned commits and tags in the sandbox. "
    "One that must be signed has to be made outside it."
)
_REFUSED = lazy_compile(r"(?i)permission denied|not permitted|no such file|EACCES|sandbox hides")
# The option with which a recipe's level gives its run more variables. No child inherits it.
GIVEN = Option[Sequence[str]]("given_variables")
MAX_NAMES_SHOWN = 40
# The sandbox gives these other values, without the passwords, where it can.
_REWRITTEN = lazy_compile(r"(?i)(https?|all)_proxy|GIT_CONFIG_((KEY|VALUE)_\d+|PARAMETERS)")


class _Reading:
    """What has been read for one set of masks."""

    def __init__(self) -> None:
        self.due = 0.0
        self.stamps: dict[str, tuple[int, int]] = {}
        self.lock = asyncio.Lock()


_readings: WeakKeyDictionary[Secrets, _Reading] = WeakKeyDictionary()


class Credentials(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._reading = _readings.setdefault(session.environment.secrets, _Reading())
        self._signs: bool | None = None

    async def open(self) -> None:
        """Learns the secrets if output may come with no call: from before a crash, or a set-up."""
        state = self.session.state
        if state.calls or state.open_jobs or self.session.environment.config.workspace.setup:
            await self._learn()

    def prompt(self) -> str:
        session = self.session
        if session.temp is None:
            return ""
        if self._signs is None:
            env = session.environment.command_env
            self._signs = dotfiles.signs(env, dotfiles.git_configs(env, [session.cwd]))
        names = withheld(session)
        parts = (CLOSED.format(_listed(names)) if names else "", UNSIGNED if self._signs else "")
        return " ".join(filter(None, parts))

    async def before_request(self) -> None:
        """Renews the prompt, since the sandbox may have been found only after a change of mode."""
        if (prompt := self.prompt()) and prompt not in self.session.feature_set.sections:
            self.session.feature_set.rebuild()

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if action.reads or action.changes:
            await self._learn(*action.reads, *(change.path for change in action.changes))
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        await self._learn()
        session = self.session
        # A check that lacks a variable may skip its tests, and never say which it missed.
        if action.tool == "check" and session.temp:
            names = withheld(session)
            if names and names != WITHHELD.get(session.state):
                how = _how_to_give(["NAME"])
                text = f"checks and commands do not get {_listed(names)}. To give one: {how}"
                await session.commit(WITHHELD.event(names, text))

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        """Learns again after a command outside the sandbox, which may log in and print a token."""
        if not (action.read_only or action.changes or action.confined):
            await self._learn()
        return outcome

    def restrict(self, launch: Launch, layout: Layout) -> tuple[Launch, Layout]:
        hidden, opened = policy_for(self.session).closed.for_commands()
        readable = [path for path in opened if not under(path, layout.hidden)]
        return launch, replace(
            layout, hidden=(*layout.hidden, *hidden), readable=(*layout.readable, *readable)
        )

    async def _learn(self, *named: str) -> None:
        reading = self._reading
        settings = [path for path in named if path.endswith(package_settings.PROJECT_FILES)]
        async with reading.lock:
            if settings or time.monotonic() >= reading.due:
                await asyncio.to_thread(self._read_all, settings)
                reading.due = time.monotonic() + LOOK_SECONDS

    def _read_all(self, named: list[str]) -> None:
        session, env = self.session, self.session.environment.env
        for top, kind in policy_for(session).closed.existing.items():
            for path in files_in(top) if kind.masks != "none" else ():
                self._read(path, only_random=kind.masks == "random")
        folders = [session.cwd, session.project]
        settings = [*dotfiles.git_configs(env, folders), *dotfiles.shell_files(env)]
        managers = [*package_settings.user_files(env), *registry_tokens.found_in(folders)]
        for each in (*named, *managers, *settings):
            self._read(str(each))

    def _read(self, path: str, *, only_random: bool = False) -> None:
        secrets, stamps = self.session.environment.secrets, self._reading.stamps
        with suppress(OSError):
            status = os.stat(path)
            stamp = (status.st_size, status.st_ctime_ns)
            if stamps.get(path) == stamp or not os.path.isfile(path):
                return
            stamps[path] = stamp
            with open(path, "rb") as file:
                # A history grows at its end.
                file.seek(max(0, status.st_size - MAX_MASKED_BYTES))
                data = file.read(MAX_MASKED_BYTES)
            text = "" if b"\0" in data and not marked(data) else for_finding_secrets(data)
            for found in secret_values.find(os.path.basename(path), text):
                if found.looks_random or not only_random:
                    line = text.rfind("\n", 0, found.start) + 1
                    secrets.add_after(text[line : found.start].lstrip(), found.value)


def remark(session: Session, output: str, *, failed: bool) -> str:
    """What to add to a confined command's output, if that tells of a credential that it lacked."""
    words = set(re.findall(r"\w+", output.upper())) if failed else set()
    if names := [name for name in withheld(session) if name.upper() in words]:
        return (
            f"[The sandbox keeps {_listed(names)} from commands, as a credential. "
            f"The user can give it with {_how_to_give(names)}.]"
        )
    if lines := "\n".join(filter(_REFUSED.search, output.splitlines())):
        closed = policy_for(session).closed
        for path, kind in closed.existing.items():
            if path in lines and closed.why(path):
                opening = closed.remedy(path)
                return f"[The sandbox keeps {path} closed, since it holds {kind.what}. {opening}.]"
    return ""


def allowed(session: Session) -> list[str]:
    """The names of the credentials that confined commands get. Any other command gets all."""
    return [*session.environment.config.sandbox.env, *(GIVEN.get(session.state.settings) or ())]


def withheld(session: Session) -> list[str]:
    """The names of the credentials that a confined command does not get."""
    return _unnamed(session.environment.credential_names, allowed(session))


def _listed(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _how_to_give(names: list[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in names)
    return f"`env = [{quoted}]` under [sandbox] in the config"


def _unnamed(names: list[str], named: Collection[str]) -> list[str]:
    return [name for name in names if not (name in named or _REWRITTEN.fullmatch(name))]


def withhold(
    session: Session,
    launch: Launch,
    layout: Layout,
    user_files: dict[Path, str],
    copies: Path,
    mounts: bool,
) -> tuple[Launch, Layout]:
    """Takes the credentials out of a command's variables, and out of the settings that it reads.

    Each file with a token is hidden. With `mounts`, a copy without it takes its place.
    """
    project, env = session.project, dict(launch.env)
    folders, closed = [Path(launch.cwd), project], policy_for(session).closed
    settings = registry_tokens.files_for(launch, user_files, project)
    configs = dotfiles.git_configs(env, folders)
    kept = set(allowed(session))
    # Without mounts these stay as they are, since git does not run with its config hidden.
    texts = dotfiles.cleaned(_outside(dotfiles.shell_files(env), folders)) if mounts else {}
    if registry_tokens.given(session) and not layout.offline:
        kept |= package_settings.token_variables(env, settings.values())
    else:
        texts |= registry_tokens.cleaned(settings)
        texts |= dotfiles.cleaned(_outside(configs, folders)) if mounts else {}
        named = {name: env[name] for name in kept if name in env}
        env = package_settings.variables_without_tokens(env, settings.values())
        env |= dotfiles.git_variables(env) | named
    if layout.offline:
        env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    for name in _unnamed(credentials(env), kept):
        del env[name]
    if dotfiles.signs(env, configs):
        env |= dotfiles.unsigned(env)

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
    """Leaves out the project's own files, which its commands may change. The masks cover those."""
    roots = tuple(map(project_root, folders))
    return {at: text for at, text in files.items() if ".git" in at.parts or not under(at, roots)}


def _copy(text: str, original: Path, folder: Path) -> Path:
    """Writes a cleaned copy anew, and whole, since commands of one session can start at once."""
    copy = folder / f"{digest(original, 16)}-{original.name}"
    write_whole(copy, text, 0o400, sync=False)
    return copy
