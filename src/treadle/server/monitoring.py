"""What an operator watches: health, Prometheus metrics, and a log of one JSON object a line."""

import json
import logging
import sys
from types import SimpleNamespace
from typing import Literal, TypedDict

from aiohttp import web

from treadle.server.routing import HttpCall, Route
from treadle.sessions.queries import timestamp
from treadle.sessions.statistics import count_by_status

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class Health(TypedDict):
    status: Literal["ok"]


async def get_health(call: HttpCall) -> Health:
    """Replies for as long as the daemon serves."""
    return {"status": "ok"}


async def get_metrics(call: HttpCall) -> web.Response:
    """Metrics in Prometheus's text format."""
    from prometheus_client import ProcessCollector, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    runtime = call.runtime
    stored = GaugeMetricFamily("treadle_sessions", "Root sessions stored.", labels=["status"])
    for status, count in (await count_by_status(runtime)).items():
        stored.add_metric([status], count)
    labels = ["method", "route", "status"]
    served = CounterMetricFamily("treadle_http_requests", "Requests served.", labels=labels)
    for values, count in call.backend.served.items():
        served.add_metric([str(value) for value in values], count)
    families = [
        stored,
        served,
        GaugeMetricFamily("treadle_sessions_driven", "Sessions held.", len(runtime.drivers)),
        GaugeMetricFamily("treadle_slots_free", "Room for more at work.", runtime.slots.free),
        *ProcessCollector(registry=None).collect(),
    ]
    return web.Response(text=generate_latest(SimpleNamespace(collect=lambda: families)).decode())


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        level, event = record.levelname.lower(), record.getMessage()
        line = {"at": timestamp(record.created), "level": level, "event": event, **fields}
        return json.dumps(line, default=str)


def log_as_json(level: str) -> None:
    """Sets the log up. Libraries log from warnings up, as their other lines can hold keys."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("treadle").setLevel(level.upper())


ROUTES = [
    Route("GET", "/healthz", get_health, public=True),
    Route("GET", "/metrics", get_metrics, media="text/plain"),
]
