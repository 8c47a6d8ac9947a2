"""Telegram, by long polling, which needs no public address."""

import re
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta

import telegram
from telegram.constants import ChatType, MessageLimit
from telegram.error import BadRequest, Forbidden, RetryAfter, TelegramError
from telegram.warnings import PTBDeprecationWarning

from treadle.bots.service import ChatUpdate, Handler, Part, Throttled, Undeliverable
from treadle.core.errors import UsageError
from treadle.settings.tables import TelegramConfig

POLL = timedelta(seconds=25)
# Telegram may have taken a message whose reply times out, and would then show it twice.
REPLY_SECONDS = 30

# Either type of `retry_after` is handled.
warnings.filterwarnings("ignore", ".*retry_after", PTBDeprecationWarning)


@asynccontextmanager
async def connect(config: TelegramConfig, token: str) -> AsyncIterator["Telegram"]:
    if not re.fullmatch(r"\d+:[\w-]+", token):
        raise UsageError(f"{config.key_env} is not a bot's token", "BotFather gives it as ID:KEY.")
    url = config.url.rstrip("/")
    with _throttling():
        async with telegram.Bot(token, f"{url}/bot", f"{url}/file/bot") as bot:
            yield Telegram(bot)


class Telegram:
    max_units: int = MessageLimit.MAX_TEXT_LENGTH
    pace_seconds = 1.0

    def __init__(self, bot: telegram.Bot) -> None:
        self._bot = bot

    async def listen(self, handle: Handler) -> None:
        offset, kinds = None, ["message", "callback_query"]
        while True:
            with _throttling():
                updates = await self._bot.get_updates(offset, timeout=POLL, allowed_updates=kinds)
            # The next request acknowledges these. After an idle week, ids may begin lower.
            offset = updates[-1].update_id + 1 if updates else None
            for update in updates:
                await self._pass_on(update, handle)

    async def _pass_on(self, update: telegram.Update, handle: Handler) -> None:
        chat, user = update.effective_chat, update.effective_user
        if not (chat and user and chat.type == ChatType.PRIVATE):
            return
        if message := update.message:
            key = f"{self._bot.id}:{chat.id}:{message.message_id}"
            await handle(ChatUpdate(key, str(user.id), message.text or ""))
        elif query := update.callback_query:
            await handle(ChatUpdate(query.id, str(user.id), pressed=query.data or ""))
            # This only ends the button's spinner, and is refused for an old press.
            with suppress(TelegramError):
                await query.answer()

    async def send(self, peer: str, part: Part, key: str) -> None:
        rows = [
            [telegram.InlineKeyboardButton(label, callback_data=data)]
            for label, data in part.buttons
        ]
        # Anywhere but in a code block, Telegram itself makes links, mentions and commands of text.
        block = telegram.MessageEntity("pre", 0, len(part.text.encode("utf-16-le")) // 2)
        try:
            with _throttling():
                await self._bot.send_message(
                    int(peer),
                    part.text,
                    entities=[block],
                    link_preview_options=telegram.LinkPreviewOptions(is_disabled=True),
                    reply_markup=telegram.InlineKeyboardMarkup(rows) if rows else None,
                    read_timeout=REPLY_SECONDS,
                )
        except (BadRequest, Forbidden) as error:
            raise Undeliverable(error.message) from None


@contextmanager
def _throttling() -> Iterator[None]:
    try:
        yield
    except RetryAfter as error:
        wait = error.retry_after
        raise Throttled(wait.total_seconds() if isinstance(wait, timedelta) else wait) from None
