import pytest

from treadle.core.provider import ProviderConfig
from treadle.models import retries
from treadle.models.catalog import Models
from treadle.testing import ScriptedModel


@pytest.fixture(params=["anthropic", "openai", "openai-chat", "google"])
def api(request):
    return request.param


@pytest.fixture
def scripted():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
async def catalog(monkeypatch):
    """Makes catalogs that back off only briefly, and closes them."""
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.001)
    made = []

    def make(providers=None, env=None, **options):
        made.append(Models(providers or {}, env or {}, **options))
        return made[-1]

    yield make
    for models in made:
        await models.close()


@pytest.fixture
def connect(catalog):
    """Opens a model of a provider of the user's own."""

    def connect(url, api="openai-chat", env=None, **config):
        return catalog({"own": ProviderConfig(api, url, **config)}, env).open("own/m")

    return connect
