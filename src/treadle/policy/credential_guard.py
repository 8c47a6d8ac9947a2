"""Which of the user's credential files are closed, and which an allow rule has opened."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from treadle.core.regex import lazy_compile
from treadle.policy import credential_files, paths
from treadle.policy.credential_files import CredentialKind
from treadle.policy.paths import READERS, PathRule
from treadle.settings.project import project_root
from treadle.util.files import Resolver

MAX_ENTRIES = 200
# A link that the user makes is followed this much later. The usual paths are closed at once.
FRESH_SECONDS = 2
SHARED = ("config", "data", "state", "cache", "mac")
TOKENS = CredentialKind("a package manager's tokens (a command sees the file without them)", "")
# What a folder of keys may link to among the user's dotfiles.
_HARMLESS = lazy_compile(r"config|known_hosts|allowed_signers|.*\.(pub|conf)")


class CredentialPaths:
    """Where one environment's credential files are, as the disk is now. Each path is resolved."""

    def __init__(self, env: Mapping[str, str], cwd: Path) -> None:
        self._env, self._cwd = env, os.path.realpath(cwd)
        folders = " ".join(["~", *(f"${name}" for name in SHARED)])
        shared = (*credential_files.expanded(folders, env), "/tmp", os.devnull)
        self._shared = set(map(str, Resolver().all(shared)))
        self._broad = self._shared | {self._cwd, str(project_root(cwd))}
        self.existing: dict[str, CredentialKind] = {}
        self._absent: dict[str, CredentialKind] = {}
        for path, kind in credential_files.every_path(env, self._cwd):
            if not os.access(path, os.F_OK):
                self._absent[path] = kind
                continue
            for found in filter(self._may_close, _with_links(os.path.realpath(path))):
                self.existing[found] = kind

    def around(self, path: str) -> tuple[str, CredentialKind] | None:
        """Finds the credential path around this one. A workspace in one is exempt."""
        folded = f"{path}/".casefold()
        for start in self._starts if folded.startswith(self._starts) else ():
            holds_workspace = f"{self._cwd}/".casefold().startswith(start)
            if folded.startswith(start) and not (holds_workspace and paths.inside(path, self._cwd)):
                return path[: len(start) - 1], self._kinds[start]
        return (path, TOKENS) if folded in self._settings and _holds_a_token(path) else None

    @property
    def starts(self) -> tuple[str, ...]:
        return (*self._starts, *self._settings)

    def is_broad(self, base: str) -> bool:
        """Whether it is the home, the project or a folder that every program shares, or above."""
        return any(paths.inside(each, base) for each in self._broad)

    def _may_close(self, path: str) -> bool:
        """Whether a path is narrow enough to close. A variable can name even /dev/null."""
        return path not in self._broad and not any(paths.inside(at, path) for at in self._shared)

    @cached_property
    def _kinds(self) -> dict[str, CredentialKind]:
        """Each kind, by how its paths begin, in any letter case."""
        real, kinds = lru_cache(None)(os.path.realpath), {}
        for path, kind in self._absent.items():
            folder, name = os.path.split(path)
            kinds[os.path.join(real(folder), name)] = kind
        return {f"{path}/".casefold(): kind for path, kind in (kinds | self.existing).items()}

    @cached_property
    def _starts(self) -> tuple[str, ...]:
        return tuple(self._kinds)

    @cached_property
    def _settings(self) -> set[str]:
        from treadle.jobs.network import package_settings

        present = filter(os.path.isfile, package_settings.user_files(self._env))
        return {f"{os.path.realpath(path)}/".casefold() for path in present}


class CredentialGuard:
    def __init__(self, env: Mapping[str, str], cwd: Path, allow: Sequence[str]) -> None:
        self._env, self._cwd, self._allow = env, cwd, allow

    def why(self, path: str) -> str:
        """What the model is told of a closed path. It is empty for any other."""
        found = self._paths.around(path)
        if not found or self.is_opened(path):
            return ""
        holder = "it" if found[0] == path else found[0]
        return f"{path} is closed, because {holder} holds {found[1].what}"

    def remedy(self, path: str) -> str:
        rule = f"read({paths.pattern_for(path, self._cwd)})"
        return f'The user can open it for later runs with `allow = ["{rule}"]` under [permissions]'

    @property
    def clues(self) -> tuple[str, ...]:
        """The beginnings of all closed paths."""
        return self._paths.starts

    def is_opened(self, path: str) -> bool:
        return any(rule.covers(path) for rule in self._explicit)

    def for_commands(self) -> tuple[list[Path], list[Path]]:
        """The paths to hide, and those inside them that can be read all the same."""
        self._paths = CredentialPaths(self._env, self._cwd)
        hidden = [path for path in self._paths.existing if not self.is_opened(path)]
        inside = (each for top in hidden for each in files_in(top)) if self._explicit else ()
        bases = (base for rule in self._explicit for base in rule.bases)
        named = [base for base in bases if any(paths.inside(base, top) for top in hidden)]
        opened = [path for path in (*named, *inside) if self.is_opened(path)]
        return [*map(Path, hidden)], [*map(Path, opened)]

    @property
    def existing(self) -> dict[str, CredentialKind]:
        return self._paths.existing

    @cached_property
    def _paths(self) -> CredentialPaths:
        return _recent(tuple(self._env.items()), self._cwd, time.monotonic() // FRESH_SECONDS)

    @cached_property
    def _explicit(self) -> list[PathRule]:
        """The rules that spell out more than a folder which holds all sorts of things."""
        rules = paths.path_rules(self._allow, READERS, self._cwd, restricts=False)
        return [rule for rule in rules if not any(map(self._paths.is_broad, rule.bases))]


def files_in(top: str) -> list[str]:
    """The file itself, or the shallowest files of a folder."""
    found, pending = [], [top]
    for path in islice(pending, MAX_ENTRIES):
        if os.path.isfile(path):
            found.append(path)
        else:
            pending += [entry.path for entry in _entries(path)]
    return found


@lru_cache(16)
def _recent(env: tuple[tuple[str, str], ...], cwd: Path, occasion: float) -> CredentialPaths:
    return CredentialPaths(dict(env), cwd)


def _with_links(path: str) -> Iterator[str]:
    """Yields a folder and the keys that are linked into it, which are closed where they are."""
    yield path
    for entry in _entries(path):
        if entry.is_symlink() and os.path.isfile(entry) and not _HARMLESS.fullmatch(entry.name):
            yield os.path.realpath(entry)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(islice(entries, MAX_ENTRIES))
    return []


def _holds_a_token(path: str) -> bool:
    from treadle.jobs.network import package_settings

    texts = package_settings.read([path]).items()
    return any(package_settings.without_tokens(at.name, text) != text for at, text in texts)
