"""The record of the variables that a run or a loop began with, and what it gives back.

It is a file in the home and no event, since it describes this machine and must stay out of
exports, hooks and the API. Of a secret it holds only a fingerprint.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.credentials import credentials
from treadle.core.errors import StoreError, UsageError
from treadle.core.variables import Env, is_random, joined, may_be_secret, of_the_process
from treadle.util.files import PRIVATE, write_whole
from treadle.workspace.folder_scan import folder_identity

FOLDER = "environments"
# The cost of scrypt, as a power of two. A long random key cannot be guessed at any speed.
SLOW, QUICK = 13, 4
UNGUESSABLE_CHARS = 32
_SALT = os.urandom(16).hex()
# Stands for a provider's key that cannot be had, so that the run keeps its model and can park.
NO_KEY = "-"


class StoredVariables(Value, frozen=True):
    values: dict[str, str]
    fingerprints: dict[str, str]
    # Those of the secrets that a sandbox withholds. The rest only look random.
    credentials: tuple[str, ...] = ()
    # The keys that a provider has refused. Any other value is welcome in their place.
    refused: tuple[str, ...] = ()
    # The loop whose record this is, or is a copy of.
    loop: str = ""
    # The user's directory, and which folder had that name.
    workspace: str = ""
    identity: str = ""

    def bound_to(self, workspace: str) -> "StoredVariables":
        return replace(self, workspace=workspace, identity=folder_identity(workspace) or "")

    def with_secrets(self, names: Collection[str], env: Env) -> "StoredVariables":
        """Returns a copy in which these secrets are as in `env`, which may lack them."""
        others = {name: mark for name, mark in self.fingerprints.items() if name not in names}
        new = {name: fingerprint(env[name]) for name in names if name in env}
        return replace(self, fingerprints=others | new)

    @property
    def workspace_fault(self) -> str | None:
        if not self.workspace:
            return None
        if (now := folder_identity(self.workspace)) is None:
            return f"cannot work in {self.workspace}: it is gone"
        if now and self.identity and now != self.identity:
            return f"cannot work in {self.workspace}: another folder has taken its place"
        return None


class RestoredVariables(msgspec.Struct, eq=False):
    """Stored variables as this process has restored them. Children share their root's."""

    record: StoredVariables
    # The secrets that were not found as they had been, each with the value that is on offer.
    unmatched: dict[str, str | None] = {}
    # Those of them that a child, or a command that leaves the sandbox, has turned out to need.
    needed: set[str] = set()


def path_of(home: Path, session: str) -> Path:
    return home / FOLDER / f"{session}.json"


def path_of_loop(home: Path, name: str) -> Path:
    return home / FOLDER / "loops" / f"{name}.json"


def load(path: Path) -> StoredVariables | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), StoredVariables)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError):
        raise UsageError(
            f"the stored environment in {path} cannot be read",
            "Delete that file to go on with the environment of the present process.",
        ) from None


def save(path: Path, record: StoredVariables) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Unlike msgspec, this keeps the bytes of a value that is not UTF-8.
        write_whole(path, json.dumps(msgspec.structs.asdict(record)), PRIVATE)
    except OSError as error:
        hint = "If the disk is full, free some space there and try again."
        raise StoreError(f"cannot write {path}: {error.strerror}", hint) from None


def pass_to_loop(home: Path, record: StoredVariables, names: Collection[str], env: Env) -> None:
    """Gives a loop's later runs the new secrets that the user has given one of its runs."""
    if record.loop and (theirs := load(path := path_of_loop(home, record.loop))):
        save(path, theirs.with_secrets(names, env))


def capture(env: Env, keys: Collection[str], mask: Callable[[str], str]) -> StoredVariables:
    """Makes variables fit to store. `keys` are secret, as is a value that `mask` would change."""
    own = {name: value for name, value in env.items() if not of_the_process(name)}

    def is_secret(name: str, value: str) -> bool:
        valid = value.encode(errors="replace").decode()
        return name in keys or may_be_secret(name, value) or mask(valid) != valid

    secret = {name for name, value in own.items() if value.strip() and is_secret(name, value)}
    values = {name: value for name, value in own.items() if name not in {*secret, *keys}}
    return StoredVariables(values, {}, tuple(credentials(own))).with_secrets(secret, own)


def restore(
    record: StoredVariables, sources: Sequence[Env], keys: Collection[str]
) -> tuple[dict[str, str], RestoredVariables]:
    """Rebuilds the variables, with each secret from any of `sources`. The first is this process.

    A variable that the run did not have stays out, unless it is among the providers' `keys`.
    """
    present = sources[0]
    env, unmatched = joined(record.values, present, os.path.isdir), {}
    for name, mark in record.fingerprints.items():
        offered = dict.fromkeys(each[name] for each in sources if each.get(name, "").strip())
        same = next((value for value in offered if matches(mark, value)), None)
        if name in record.refused:
            same = next((value for value in offered if value != same), same)
        elif same is None:
            unmatched[name] = next(iter(offered), None)
            same = NO_KEY if name in keys else None
        if same is not None:
            env[name] = same
    added = {name for name in keys if name not in record.fingerprints and present.get(name)}
    env |= {name: present[name] for name in added}
    renewed = {name for name in (*added, *record.refused) if not of_the_process(name)}
    record = replace(record.with_secrets(renewed, env), refused=())
    return env, RestoredVariables(record, unmatched)


def fingerprint(value: str) -> str:
    is_long = len(value) >= UNGUESSABLE_CHARS and value.isascii() and ":" not in value
    return _fingerprint(value, QUICK if is_long and is_random(value) else SLOW, _SALT)


def matches(mark: str, value: str) -> bool:
    cost, _, rest = mark.partition(":")
    known = cost in (str(SLOW), str(QUICK))
    return known and mark == _fingerprint(value, int(cost), rest.partition(":")[0])


@lru_cache(1024)
def _fingerprint(value: str, cost: int, salt: str) -> str:
    secret = value.strip().encode(errors="surrogateescape")
    digest = hashlib.scrypt(secret, salt=salt.encode(), n=1 << cost, r=8, p=1, dklen=8)
    return f"{cost}:{salt}:{digest.hex()}"
