import pytest

from treadle.core.errors import UsageError
from treadle.store import sessions
from treadle.testing import say


async def test_delete_takes_another_session_and_asks_first(user, model):
    model.script(say("done"))
    id, db = (await user.chat("go")).id, user.context.runtime.db
    with pytest.raises(UsageError, match="you are in"):
        await user.type(f"/delete {id}")
    await user.type("/new")
    for agrees in (False, True):
        user.agrees = agrees
        await user.type(f"/delete {id}")
        assert (await db.read(sessions.get, id) is None) == user.agrees
