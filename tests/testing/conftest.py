import pytest

from treadle.testing import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(autouse=True)
def no_unexpected_refusal():
    """Here refusals are what is tested."""
