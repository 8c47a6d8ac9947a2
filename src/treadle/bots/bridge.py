"""Keeps a bridge up for each service in the home's config. No fault of one leaves this module."""

import asyncio
import importlib
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from treadle.bots.inbound import UpdateHandler
from treadle.bots.outbox import keep_sending
from treadle.bots.service import Service, Throttled
from treadle.bots.tables import Peer
from treadle.core.errors import TreadleError, UsageError
from treadle.runtime.runtime import Runtime
from treadle.settings import config
from treadle.settings.tables import ChatConfig, ServiceConfig
from treadle.util.backoff import next_wait

CONFIG_SECONDS = 5.0
# After a fault, it tries again at intervals that double between these.
FIRST_RETRY_SECONDS = 1.0
LAST_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


async def keep_chatting(runtime: Runtime) -> None:
    """Keeps the bridges up until it is cancelled. A change to `[chat]` starts them afresh."""
    chat = ChatConfig()
    while True:
        chat = _configured(runtime, chat)
        async with asyncio.TaskGroup() as group:
            bridges = [
                group.create_task(
                    _keep_retrying(runtime, name, table, partial(_run_bridge, runtime, name, table))
                )
                for name, table in chat.services.items()
            ]
            while _configured(runtime, chat) == chat:
                await asyncio.sleep(CONFIG_SECONDS)
            for bridge in bridges:
                bridge.cancel()


def _configured(runtime: Runtime, last: ChatConfig) -> ChatConfig:
    """Reads `[chat]` again. A file that is half edited changes nothing."""
    with suppress(UsageError):
        return config.load(runtime.home, runtime.home).chat
    return last


async def _run_bridge(runtime: Runtime, name: str, table: ServiceConfig) -> None:
    if not (secret := runtime.env.get(table.key_env, "").strip()):
        raise UsageError(f"{table.key_env} is not set", "Set it, and start the daemon again.")
    try:
        # An SDK takes seconds to import, and the daemon serves meanwhile.
        adapter = await asyncio.to_thread(importlib.import_module, f"{__package__}.{name}")
    except ImportError as error:
        hint = f"Install Treadle with its `{name}` extra."
        raise UsageError(f"[chat.{name}] needs a library: {error}", hint) from None
    peers = [Peer(name, str(id)) for id in dict.fromkeys(table.allow)]
    service: Service
    async with adapter.connect(table, secret) as service, asyncio.TaskGroup() as group:
        logger.info("chat started", extra={"service": name, "allowed": len(peers)})
        handle = UpdateHandler(runtime, peers, service.max_units).handle
        for half in (
            partial(service.listen, handle),
            partial(keep_sending, runtime, service, peers),
        ):
            group.create_task(_keep_retrying(runtime, name, table, half))


async def _keep_retrying(
    runtime: Runtime, name: str, table: ServiceConfig, work: Callable[[], Awaitable[None]]
) -> None:
    pause, last_reason = 0.0, ""
    while True:
        began = time.monotonic()
        try:
            await work()
        except Exception as error:
            if time.monotonic() - began > LAST_RETRY_SECONDS:
                pause, last_reason = 0.0, ""
            pause = next_wait(pause, FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
            if isinstance(error, Throttled):
                pause = max(error.seconds, FIRST_RETRY_SECONDS)
            # A library's error can quote the secret, and so can a traceback.
            reason = str(error) if isinstance(error, TreadleError) else repr(error)
            if secret := runtime.env.get(table.key_env, "").strip():
                reason = reason.replace(secret, "(hidden)")
            if reason != last_reason:
                logger.warning("chat cannot go on", extra={"service": name, "reason": reason})
            last_reason = reason
        await asyncio.sleep(pause)
