"""A daemon whose bot is configured, always with the `url` of a stand-in."""

import importlib
import logging

import pytest

from tests.bots import stand_ins
from tests.server.conftest import Daemon
from treadle.bots import bridge, outbox


@pytest.fixture(params=["telegram", pytest.param("lark", marks=pytest.mark.slow)])
async def service(request, monkeypatch, caplog):
    adapter = importlib.import_module(f"treadle.bots.{request.param}")
    name = request.param.title()
    monkeypatch.setattr(getattr(adapter, name), "pace_seconds", 0)
    monkeypatch.setattr(bridge, "FIRST_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(bridge, "CONFIG_SECONDS", 0.1)
    monkeypatch.setattr(outbox, "POLL_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "treadle")
    service = getattr(stand_ins, name)()
    await service.up()
    monkeypatch.setenv(service.variable, service.secret)
    yield service
    await service.down()


@pytest.fixture
async def daemon(service, model, project, configure, monkeypatch):
    monkeypatch.setenv("TREADLE_MODEL", model.name)
    monkeypatch.setenv("TREADLE_BASE_URL", model.url)
    configure(service.config([service.owner]))
    daemon = Daemon(model, project)
    await daemon.up()
    yield daemon
    await daemon.down()
