"""The web page: HTML that the daemon renders, and a little script."""

from treadle.server.web import (
    access,
    changes,
    loops,
    overview,
    recipes,
    sessions,
    settings,
    spend,
    submit,
    teams,
)

_MODULES = (access, loops, overview, recipes, settings, spend, submit, sessions, changes, teams)
ROUTES = [route for module in _MODULES for route in module.ROUTES]
