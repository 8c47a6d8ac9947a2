"""Lark and Feishu, by the SDK's long connection, which needs no public address."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import lark_oapi as lark
from lark_oapi.api.im.v1 import CreateMessageRequest, CreateMessageRequestBody
from lark_oapi.ws import client as sdk

from treadle.bots.service import ChatUpdate, Handler, Part, Throttled, Undeliverable
from treadle.settings.tables import LarkConfig

REPLY_SECONDS = 30
# The codes that blame a message or its recipient, but for "too often" and "still being sent".
MESSAGE_CODES, PASSING_CODES = range(230000, 231000), (230020, 230049)
WAIT_HEADER = "x-ogw-ratelimit-reset"
# The SDK's own lines hold the connection's ticket. The bridge reports every failure.
QUIET = lark.LogLevel.CRITICAL


@asynccontextmanager
async def connect(config: LarkConfig, secret: str) -> AsyncIterator["Lark"]:
    yield Lark(config.app_id, secret, config.url.rstrip("/"))


class Lark:
    # A card is limited to 30 KB, and a unit takes up to 7 bytes once it is escaped twice.
    max_units = 3000
    pace_seconds = 0.25

    def __init__(self, app_id: str, secret: str, url: str) -> None:
        self._app_id, self._secret, self._url = app_id, secret, url
        builder = lark.Client.builder().app_id(app_id).app_secret(secret).domain(url)
        self._messages = builder.timeout(REPLY_SECONDS).log_level(QUIET).build().im.v1.message

    async def listen(self, handle: Handler) -> None:
        ours = asyncio.get_running_loop()

        def pass_on(update: ChatUpdate | None) -> dict[str, Any]:
            """Hands an update over. The SDK acknowledges on a return, and repeats on an error."""
            if update:
                asyncio.run_coroutine_threadsafe(handle(update), ours).result(REPLY_SECONDS)
            # A press needs a reply, and an empty one leaves the card as it is.
            return {}

        handler = (
            lark.EventDispatcherHandler.builder("", "")
            .register_p2_im_message_receive_v1(lambda data: pass_on(_message(data.event)))
            .register_p2_card_action_trigger(lambda data: pass_on(_press(data)))
            .build()
        )
        client = partial(sdk.Client, self._app_id, self._secret, QUIET, handler, self._url)
        await _in_own_thread(_stay_connected(partial(client, auto_reconnect=False)))

    async def send(self, peer: str, part: Part, key: str) -> None:
        content = json.dumps(_card(part), ensure_ascii=False)
        body = CreateMessageRequestBody.builder().receive_id(peer).msg_type("interactive")
        request = CreateMessageRequest.builder().receive_id_type("open_id")
        request.request_body(body.content(content).uuid(key).build())
        # Even the SDK's async call blocks while it fetches a token.
        reply = await asyncio.to_thread(self._messages.create, request.build())
        if reply.success():
            return
        if wait := {k.lower(): v for k, v in reply.raw.headers.items()}.get(WAIT_HEADER):
            raise Throttled(float(wait))
        final = reply.code in MESSAGE_CODES and reply.code not in PASSING_CODES
        raise (Undeliverable if final else ConnectionError)(f"{reply.code}: {reply.msg}")


def _message(event: Any) -> ChatUpdate | None:
    message = event.message
    if message.chat_type != "p2p":
        return None
    text = json.loads(message.content)["text"] if message.message_type == "text" else ""
    return ChatUpdate(message.message_id, event.sender.sender_id.open_id, text)


def _press(data: Any) -> ChatUpdate:
    pressed = str((data.event.action.value or {}).get("data", ""))
    return ChatUpdate(data.header.event_id, data.event.operator.open_id, pressed=pressed)


def _card(part: Part) -> dict[str, Any]:
    """Makes a card of plain text, since a text message's tags and links are read as markup."""
    buttons = [
        {
            "tag": "button",
            "text": {"tag": "plain_text", "content": label},
            "behaviors": [{"type": "callback", "value": {"data": data}}],
        }
        for label, data in part.buttons
    ]
    text = {"tag": "div", "text": {"tag": "plain_text", "content": part.text}}
    config = {"enable_forward": False}
    return {"schema": "2.0", "config": config, "body": {"elements": [text, *buttons]}}


async def _stay_connected(make_client: Callable[[], Any]) -> None:
    """Runs until one of the client's tasks fails. Its own `start` hides that, and cannot stop."""
    sdk.loop = asyncio.get_running_loop()
    client = make_client()
    try:
        await client._connect()
        await asyncio.gather(client._ping_loop(), *asyncio.all_tasks() - {asyncio.current_task()})
    finally:
        await client._disconnect()


async def _in_own_thread(work: Coroutine[Any, Any, None]) -> None:
    """Runs the SDK's coroutines, which block, on an event loop of their own."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        # The runner cancels what is left, and closes the loop.
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    ended = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
    threading.Thread(target=run, name="lark", daemon=True).start()
    try:
        # Cancelled twice, it would not get to close its connection.
        await asyncio.shield(ended)
    finally:
        loop.call_soon_threadsafe(loop.stop)
