import pytest

from tests.work.merges import Night


@pytest.fixture
def night(run, runner, model, project):
    return Night(run, runner, model, project)
