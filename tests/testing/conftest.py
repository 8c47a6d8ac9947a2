import pytest

from treadle.testing import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model
