import pytest

from tests.review.support import CALC
from tests.workspace.support import commit


@pytest.fixture
def repo(project):
    commit(project, {"calc.py": CALC, ".gitignore": "build/\n__pycache__/\n"})
    return project


@pytest.fixture
def review(runner, model, project):
    async def review(of=None, **options):
        usual = {"model": model.name, "base_url": model.url, "cwd": project}
        return await runner.review(of, **(usual | options))

    return review
