"""Snapshots of a session's workspace."""

import asyncio

from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.workspace import snapshots


async def tree_hash(session: Session) -> str:
    """The id of the workspace's tree as it is now. Raises `GitError` or `OSError` if it has none."""
    store = await asyncio.to_thread(snapshots.store_for, session.runtime.home, session.cwd)
    hidden = policy_for(session).hider(None)
    return (await asyncio.to_thread(snapshots.take, store, hidden)).tree
