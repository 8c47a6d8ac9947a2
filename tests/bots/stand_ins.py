"""Servers on loopback that behave as the Telegram Bot API and Lark's open platform are documented.

They refuse what the services refuse. Both offer the same few moves, so one test serves both.
"""

import asyncio
import base64
import itertools
import json
import time
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from tests.harness import PATIENCE


async def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)
    return found


class Shown(NamedTuple):
    to: str
    text: str
    buttons: dict
    raw: dict


class StandIn:
    def __init__(self):
        self.shown = []
        # When each attempt to send came.
        self.attempts = []
        # Chooses a refusal for a text, or None.
        self.refuse = lambda text: None
        self.ids = itertools.count(1)

    async def up(self):
        app = web.Application()
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def down(self):
        await self._runner.cleanup()

    async def shows(self, text):
        return await until(lambda: next((s for s in self.shown if text in s.text), None))

    @property
    def texts(self):
        return [each.text for each in self.shown]


class Telegram(StandIn):
    variable, secret = "TELEGRAM_BOT_TOKEN", "4242:stand-in-secret-of-the-bot"
    owner, stranger = "7", "8"

    def __init__(self):
        super().__init__()
        self._updates, self._arrived = [], asyncio.Event()

    def config(self, allow):
        return f'[chat.telegram]\nurl = "{self.url}"\nallow = [{", ".join(allow)}]\n'

    def routes(self):
        return [web.post("/bot{token}/{method}", self._call)]

    def message(self, text, sender=owner, group=False):
        chat = {"id": -5, "type": "group"} if group else {"id": int(sender), "type": "private"}
        user = {"id": int(sender), "is_bot": False, "first_name": "User"}
        fields = {"message_id": next(self.ids), "date": 1, "chat": chat, "from": user}
        return {"message": fields | {"text": text}}

    def press(self, data, sender=owner):
        message = self.message("", sender)["message"]
        query = {"id": str(next(self.ids)), "from": message["from"], "chat_instance": "1"}
        return {"callback_query": query | {"message": message, "data": data}}

    async def deliver(self, update):
        """Returns once the bot has acknowledged it."""
        self._updates.append(numbered := update | {"update_id": next(self.ids)})
        self._arrived.set()
        await until(lambda: numbered not in self._updates)

    def throttled(self, seconds):
        return self._error(429, "Too Many Requests", parameters={"retry_after": seconds})

    def rejected(self):
        return self._error(400, "Bad Request: refused")

    def _error(self, code, description, **more):
        body = {"ok": False, "error_code": code, "description": description, **more}
        return web.json_response(body, status=code)

    async def _call(self, request):
        if request.match_info["token"] != self.secret:
            return self._error(401, "Unauthorized")
        form, result = dict(await request.post()), True
        match request.match_info["method"]:
            case "getMe":
                result = {"id": 4242, "is_bot": True, "first_name": "Bot", "username": "a_bot"}
            case "getUpdates":
                offset = int(form.get("offset", 0))
                self._updates = [each for each in self._updates if each["update_id"] >= offset]
                if not self._updates:
                    self._arrived.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._arrived.wait(), float(form["timeout"]))
                result = self._updates
            case "sendMessage":
                if (refusal := self._send(form)) is not None:
                    return refusal
                result = self.message(form["text"])["message"]
        return web.json_response({"ok": True, "result": result})

    def _send(self, form):
        self.attempts.append(time.monotonic())
        text = form["text"]
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        too_long = len(text.encode("utf-16-le")) > 2 * 4096
        if too_long or not text.strip() or any(len(d.encode()) > 64 for d in buttons.values()):
            return self.rejected()
        if (refusal := self.refuse(text)) is None:
            self.shown.append(Shown(form["chat_id"], text, buttons, form))
        return refusal

    def is_plain(self, shown):
        whole = {"type": "pre", "offset": 0, "length": len(shown.text.encode("utf-16-le")) // 2}
        return (
            "parse_mode" not in shown.raw
            and json.loads(shown.raw["entities"]) == [whole]
            and json.loads(shown.raw["link_preview_options"]) == {"is_disabled": True}
        )


class Lark(StandIn):
    variable, secret = "LARK_APP_SECRET", "stand-in-secret-of-the-app"
    owner, stranger = "ou_owner", "ou_stranger"

    def __init__(self):
        super().__init__()
        self.socket, self._acknowledged, self._uuids = None, {}, set()

    def config(self, allow):
        return f'[chat.lark]\nurl = "{self.url}"\napp_id = "cli_a"\nallow = {json.dumps(allow)}\n'

    def routes(self):
        return [
            web.post("/callback/ws/endpoint", self._endpoint),
            web.get("/ws", self._connection),
            web.post("/open-apis/auth/v3/tenant_access_token/internal", self._token),
            web.post("/open-apis/im/v1/messages", self._send),
        ]

    def message(self, text, sender=owner, group=False):
        message = {
            "message_id": f"om_{next(self.ids)}",
            "chat_type": "group" if group else "p2p",
            "message_type": "text",
            "content": json.dumps({"text": text}),
        }
        event = {"sender": {"sender_id": {"open_id": sender}}, "message": message}
        return self._event("im.message.receive_v1", event)

    def press(self, value, sender=owner):
        event = {"operator": {"open_id": sender}, "action": {"tag": "button", "value": value}}
        return self._event("card.action.trigger", event)

    def _event(self, kind, event):
        header = {"event_id": f"e{next(self.ids)}", "event_type": kind}
        return {"schema": "2.0", "header": header, "event": event}

    async def deliver(self, event):
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame

        id = next(self.ids)
        frame = Frame(SeqID=id, LogID=id, service=1, method=1, payload=json.dumps(event).encode())
        headers = {"type": "event", "message_id": id, "trace_id": id, "sum": 1, "seq": 0}
        for key, value in headers.items():
            frame.headers.add(key=key, value=str(value))
        await until(lambda: self.socket is not None)
        await self.socket.send_bytes(frame.SerializeToString())
        await until(lambda: id in self._acknowledged)
        if event["header"]["event_type"] == "card.action.trigger":
            assert json.loads(base64.b64decode(self._acknowledged[id]["data"])) == {}

    def throttled(self, seconds):
        body = {"code": 99991400, "msg": "request trigger frequency limit"}
        return web.json_response(body, status=429, headers={"x-ogw-ratelimit-reset": str(seconds)})

    def rejected(self):
        return web.json_response({"code": 230025, "msg": "refused"}, status=400)

    async def _endpoint(self, request):
        if (await request.json())["AppSecret"] != self.secret:
            return web.json_response({"code": 514, "msg": "wrong credentials"})
        url = f"{self.url.replace('http', 'ws')}/ws?device_id=1&service_id=1"
        return web.json_response({"code": 0, "data": {"URL": url}})

    async def _connection(self, request):
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame

        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.socket = socket
        try:
            async for message in socket:
                frame = Frame.FromString(message.data)
                if frame.method == 1 and json.loads(frame.payload)["code"] == 200:
                    self._acknowledged[frame.SeqID] = json.loads(frame.payload)
        finally:
            if self.socket is socket:
                self.socket = None
        return socket

    async def _token(self, request):
        assert json.loads(await request.read())["app_secret"] == self.secret
        return web.json_response({"code": 0, "tenant_access_token": "t-1", "expire": 7200})

    async def _send(self, request):
        self.attempts.append(time.monotonic())
        assert request.headers["Authorization"] == "Bearer t-1"
        assert request.query["receive_id_type"] == "open_id"
        body = json.loads(raw := await request.read())
        if len(raw) > 30_000 or len(body["uuid"]) > 50:
            return self.rejected()
        block, *rest = json.loads(body["content"])["body"]["elements"]
        text = block["text"]["content"]
        if (refusal := self.refuse(text)) is not None:
            return refusal
        if body["uuid"] not in self._uuids:
            self._uuids.add(body["uuid"])
            buttons = {each["text"]["content"]: each["behaviors"][0]["value"] for each in rest}
            self.shown.append(Shown(body["receive_id"], text, buttons, block))
        return web.json_response({"code": 0, "data": {"message_id": "om_sent"}})

    def is_plain(self, shown):
        return shown.raw["text"]["tag"] == "plain_text"
