"""One model, as one session talks to it."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, quote

from msgspec.structs import replace

from treadle.core.content import Usage
from treadle.core.errors import ModelError
from treadle.core.events import Reply, Turn
from treadle.core.live import Notice
from treadle.core.masks import redact
from treadle.core.provider import ModelConfig
from treadle.models.apis.base import Show
from treadle.models.codec import encode
from treadle.models.encoded_history import BYTES_PER_TOKEN, EncodedHistory
from treadle.models.errors import WrongServer, tidy
from treadle.models.model_info import ModelInfo, look_up
from treadle.models.provider import Provider, endpoint
from treadle.models.request import Exchange, ModelRequest
from treadle.models.retries import with_retries
from treadle.models.transport import Endpoint, Transport
from treadle.util.urls import proxy_secrets

# Is told when a sending began, and what came of it.
Sent = Callable[[float, Reply | BaseException], None]
# A run waits this long for a provider's list to give its model's window and price.
LISTING_SECONDS = 10


class Model:
    def __init__(
        self,
        provider: Provider,
        id: str,
        base_url: SplitResult,
        proxy: str | None,
        transport: Transport,
    ) -> None:
        self.name = f"{provider.name}/{id}"
        self._provider = provider
        self._transport = transport
        self._api = provider.api(id, provider.profile.quirks)
        self._base_url = base_url
        prefix = provider.cloud.path_prefix(id) if provider.cloud else ""
        self._route = Endpoint(endpoint(base_url, self._api, prefix), proxy, provider.stall_timeout)
        self._gate = provider.gates[base_url.netloc]
        self._history = EncodedHistory(self.name, self._api)
        config = provider.config.models.get(id, ModelConfig())
        self._config = replace(config, max_output=config.max_output or self._api.default_max_output)
        self._info: asyncio.Future[ModelInfo] | None = None
        # The config, filled in from the provider's list when that was last read.
        self._listed: ModelConfig | None = None

    @property
    def has_own_price(self) -> bool:
        """Whether the config gives its price. The price table knows only the standard tier."""
        return self._config.price is not None

    async def info(self) -> ModelInfo:
        """Returns its limits and price. The first call may load the price table."""
        info = self._seek_info()
        return info.result() if info.done() else await asyncio.shield(info)

    def estimate_input(self, request: ModelRequest) -> int:
        return self._history.estimate(request)

    def images_to_keep(self, history: list[Turn]) -> int | None:
        """How many of the newest images may stay, if the provider would not take them all."""
        return self._history.images_to_keep(history)

    async def complete(
        self, request: ModelRequest, show: Show, watch: Callable[[Exchange], None] = lambda _: None
    ) -> Reply:
        """Asks for one whole reply, in as many attempts as it is worth. Raises `ModelError`."""
        limits = filter(None, [request.max_output, self._config.max_output])
        limited = replace(request, max_output=min(limits, default=None))
        body = self._history.body(limited)
        if notice := self._provider.notice:
            self._provider.notice = ""
            show(Notice(notice))
        count = itertools.count(1)
        answered: list[Exchange] = []

        def sent(began: float, outcome: Reply | BaseException) -> None:
            about = (self.name, self._route.url, limited, next(count))
            exchange = Exchange(*about, began, time.time(), outcome)
            # A reply is reported once its usage is settled.
            (answered.append if isinstance(outcome, Reply) else watch)(exchange)

        reply = await with_retries(
            lambda: self._attempt(body, limited, show, sent),
            lambda error: self._for_the_user(error, request),
            self._gate,
            self._provider.config.max_retries,
            request.patience,
            show,
        )
        reply = replace(reply, usage=await self._settled_usage(request, reply))
        watch(replace(answered[-1], outcome=reply))
        return reply

    async def _attempt(self, body: bytes, request: ModelRequest, show: Show, sent: Sent) -> Reply:
        key = self._provider.key
        value = await key.get()
        try:
            return await self._exchange(body, value, request, show, sent)
        except ModelError as error:
            if error.fault != "auth" or not key.fetched:
                raise
            # A command's key is usually a token that expires.
            key.expire(value)
            if (renewed := await key.get()) == value:
                raise
        return await self._exchange(body, renewed, request, show, sent)

    async def _exchange(
        self, body: bytes, key: str, request: ModelRequest, show: Show, sent: Sent
    ) -> Reply:
        parser = self._api.parser(show)
        parser.max_output = request.max_output
        async with self._gate.passage(show, self._transport.slots):
            # After any wait, since a signature lasts only minutes.
            url, headers = self._provider.authorized(self._route.url, key, body, self._api.model)
            if request.cache_key and (name := self._api.quirks.cache_key_header):
                headers.setdefault(name, quote(request.cache_key))
            route = replace(self._route, url=url)
            began = time.time()
            try:
                await self._transport.post(route, headers, body, parser, self._on_response)
                reply = parser.finish(self.name)
            except BaseException as error:
                sent(began, error)
                if isinstance(error, ModelError):
                    raise self._provider.interpret(error) from None
                raise
        sent(began, reply)
        return reply

    def _on_response(self) -> None:
        self._gate.reached = True
        asks = self._provider.profile.asks_listing
        # A local server loads a model at its first request, and may load it again another way.
        if self._info and self._info.done() and (asks == "always" or (asks and not self._listed)):
            self._info = None
        # The price table loads while the model writes.
        self._seek_info()

    def _seek_info(self) -> asyncio.Future[ModelInfo]:
        if self._info is None:
            loop = asyncio.get_running_loop()
            query = (self._config, self._provider.profile.price_id, self._api.model)
            if self._provider.profile.asks_listing:
                self._info = loop.create_task(self._info_from_listing())
            elif self._provider.profile.price_id:
                factor = self._provider.factor(self._api.model)
                self._info = loop.run_in_executor(None, look_up, *query, factor)
            else:
                self._info = loop.create_future()
                self._info.set_result(look_up(*query))
        return self._info

    async def _info_from_listing(self) -> ModelInfo:
        from treadle.models.listing import served_by

        own, id = self._config, self._api.model
        with suppress(ModelError, TimeoutError):
            async with asyncio.timeout(LISTING_SECONDS):
                served = await served_by(self._provider, self._base_url, self._route.proxy)
            by_id = {each.id.lower(): each for each in served}
            self._listed = self._listed or own
            # A suffix such as `:fastest` leaves the choice of a host to the router.
            if found := by_id.get(id.lower()) or by_id.get(id.lower().rpartition(":")[0]):
                window = own.context_window or found.context_window
                self._listed = replace(own, context_window=window, price=own.price or found.price)
        return look_up(self._listed or own, None, id)

    async def _settled_usage(self, request: ModelRequest, reply: Reply) -> Usage:
        usage = reply.usage
        if not usage.tokens:
            written = len(encode(reply.parts)) // BYTES_PER_TOKEN
            usage = Usage(self.estimate_input(request), output_tokens=written, estimated=True)
        elif usage.estimated and not usage.input_tokens:
            usage = replace(usage, input_tokens=self.estimate_input(request))
        if usage.cost_usd is not None and not self._config.price:
            return usage
        return replace(usage, cost_usd=(await self.info()).cost(usage))

    def _for_the_user(self, error: ModelError, request: ModelRequest) -> ModelError:
        """The error with the model's name and a next step, and without any secret."""
        fault = error.fault
        # Too many bytes: dropping the images mends that if there are any, and otherwise compaction.
        if error.status == 413 and not self._history.images(request.history):
            fault = "overflow"
        secrets = self._provider.secrets() | proxy_secrets(self._route.proxy)
        where = f", at {self._route.url}" if isinstance(error, WrongServer) else ""
        message = f"{self.name}: {tidy(redact(error.message + where, secrets))}"
        hint = error.hint or self._provider.hint(error)
        return ModelError(fault, message, hint, status=error.status, retry_after=error.retry_after)
