"""Old import paths."""
from treadle.app.managing import *  # noqa
from treadle.app.managing import OPTIONS, SESSION
from treadle.app.teams import room  # noqa
manager_session, manager_options = lambda: SESSION, lambda: OPTIONS
