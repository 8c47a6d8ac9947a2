"""What a session has in the home, as far as its log can still be read."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.core import events as ev
from treadle.jobs.client import Keepers
from treadle.jobs.folder import use_up_ticket
from treadle.jobs.sandbox.cache_layers import POINTER
from treadle.jobs.sandbox.session_resources import SessionResources
from treadle.kernel import ANNOUNCED_INPUT, INPUT
from treadle.kernel.feature import KERNEL
from treadle.runtime import restored_store
from treadle.store import milestones, named_jobs
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.util.files import remove_trees

# A feature keeps the keys of its jobs in its notes, in a form of its own.
_KEY_IN_NOTE = re.compile(r'"((?:after-)?[0-9a-f]{32}|kernel-[0-9a-f]{24})"')
_HOLDER_KEY = re.compile(r"(sandbox|overlays)-[0-9a-f]{24}")


def keys_in(note: object) -> set[str]:
    return set(_KEY_IN_NOTE.findall(msgspec.json.encode(note).decode()))


def own_events(tx: Tx, session: str, types: Iterable[str]) -> list[ev.Event]:
    """What a fork has copied belongs to its origin."""
    found: list[ev.Event] = []
    for record in milestones.select(tx, session, ("forked", *types), ()):
        if isinstance(record.event, ev.Forked):
            found.clear()
        else:
            found.append(record.event)
    return found


def job_keys(tx: Tx, keepers: Keepers, row: SessionRow) -> set[str]:
    keys = named_jobs.of(tx, row.id)
    keys.update(each.key for each in restored_store.read_list(intent_list(keepers, row)))
    for event in own_events(tx, row.id, ("intent", "noted")):
        if isinstance(event, ev.Intent):
            keys.add(event.key)
        elif isinstance(event, ev.Noted) and isinstance(event.value, dict):
            keys |= keys_in(event.value.get("key"))
    return keys


def kernel_key(tx: Tx, session: str) -> str | None:
    """That of its latest kernel."""
    notes = [record.event for record in milestones.select(tx, session, (), [KERNEL])]
    return next(iter(keys_in(getattr(notes[-1], "value", None))), None) if notes else None


def input_ids(tx: Tx, row: SessionRow) -> set[str]:
    notes = (record.event for record in milestones.select(tx, row.id, (), [ANNOUNCED_INPUT.name]))
    given = [
        row.settings.options.get(INPUT.name),
        *(getattr(note, "value", None) for note in notes),
    ]
    ids = {str(each.get("id")) for each in given if isinstance(each, dict)}
    return {id for id in ids if re.fullmatch(r"[0-9a-f]{64}", id)}


def intent_list(keepers: Keepers, row: SessionRow) -> Path:
    return restored_store.list_path(keepers.folder, row.id, row.created)


def sandbox_folder(keepers: Keepers, session: str) -> Path:
    return SessionResources(keepers.folder.parent, session, keepers).temp.parent


def holder_keys(sandbox: Path) -> Iterator[str]:
    """The jobs that hold a session's network and its cache layers."""
    # Commands write the temporary folder, so a link there is theirs.
    layers = (link for link in sandbox.glob(f"*/{POINTER}") if link.parent.name != "tmp")
    for link in (sandbox / "holder", *layers):
        with suppress(OSError):
            if _HOLDER_KEY.fullmatch(key := os.readlink(link)):
                yield key


def remove_jobs(keepers: Keepers, keys: Iterable[str]) -> None:
    folders = [keepers.folder / key for key in keys]
    for folder in folders:
        use_up_ticket(str(folder))
    remove_trees(*folders)


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_trees(path)
    else:
        path.unlink(missing_ok=True)
