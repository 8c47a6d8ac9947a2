import pytest

from tests.frozen import stored


@pytest.fixture(params=stored.names())
def root(request, tmp_path, project, model, monkeypatch):
    """Each stored home, laid out as the test's own `home` and `project`."""
    monkeypatch.delenv("TREADLE_DATABASE_URL", raising=False)
    monkeypatch.chdir(project)
    stored.unpack(request.param, tmp_path.resolve(), model.url)
    return tmp_path.resolve()
