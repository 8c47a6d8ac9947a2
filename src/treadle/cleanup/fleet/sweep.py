"""One pass over a home's clones and caches, and over the refs on the remotes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from treadle.cleanup.fleet import deleted
from treadle.cleanup.fleet.clones import sweep_clones
from treadle.cleanup.fleet.refs import sweep_refs
from treadle.cleanup.fleet.rules import SweepOptions, cache_goes
from treadle.clones import WORKSPACE, caches, mirrors
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.sessions import SessionRow


class Verdict(NamedTuple):
    kind: Literal["clone", "ref", "cache"]
    name: str
    # Why it stays. Empty if it went.
    reason: str


async def sweep(
    runtime: Runtime, options: SweepOptions, remotes: Literal["all", "used", "none"]
) -> list[Verdict]:
    """Frees all that the rules let go. A remote is `used` if this home has its mirror."""
    clones = await sweep_clones(runtime, options)
    refs = await deleted.remove_refs(runtime, options.dry_run)
    if remotes != "none":
        query = "WHERE detached = ? AND parent IS NULL"
        rows = await runtime.db.read(sessions.select, query, sessions.FLEET)
        for remote, roots in by_remote(rows).items():
            if remotes == "all" or mirrors.mirror_of(runtime.home, remote).folder.exists():
                refs |= await sweep_refs(runtime, remote, roots, options)
    idle = await asyncio.to_thread(_sweep_caches, runtime.home, options)
    return [
        *(Verdict("clone", str(path), reason) for path, reason in clones.items()),
        *(Verdict("ref", *each) for each in refs.items()),
        *idle,
    ]


def by_remote(roots: Iterable[SessionRow]) -> dict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for row in roots:
        if workspace := WORKSPACE.get(row.settings):
            found[workspace.remote].add(row.id)
    return found


def _sweep_caches(home: Path, options: SweepOptions) -> list[Verdict]:
    verdicts, now = [], time.time()
    for cache in caches.all_caches(home):
        mirror_age = 0.0
        if cache.folder.parent.name == caches.MIRRORS:
            # Git writes this once, as it makes the repository.
            with suppress(FileNotFoundError):
                mirror_age = now - (cache.content / "HEAD").stat().st_mtime
        if not cache_goes(now - cache.last_used, mirror_age, options.older_than):
            reason = "it has been used lately"
        else:
            reason = "" if options.dry_run or cache.remove() else "it is being written"
        verdicts.append(Verdict("cache", str(cache.folder), reason))
    return verdicts
