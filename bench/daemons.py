"""A real daemon in a place's home, for the measures that ask one for pages."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from bench.place import Command, Place
from treadle.daemon.client import ensure_daemon
from treadle.daemon.discovery import end_daemon, token_of


@asynccontextmanager
async def new_daemon(place: Place) -> AsyncIterator[tuple[str, aiohttp.ClientSession]]:
    """Starts a daemon for the block, and gives its URL and a client that is signed in to it."""
    home = place.treadle_home
    try:
        url = (await ensure_daemon(home, place.furnish(Command([])))).url
        headers = {"Authorization": f"Bearer {token_of(home)}"}
        async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http:
            yield url, http
    finally:
        await asyncio.to_thread(end_daemon, home)
