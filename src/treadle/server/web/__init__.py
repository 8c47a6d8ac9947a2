"""The web page: HTML that the daemon renders from `app`'s operations, and a little script."""

from treadle.server.web import access, inbox, loops, overview, sessions, submit, teams

ROUTES = [
    route
    for module in (access, inbox, loops, overview, submit, sessions, teams)
    for route in module.ROUTES
]
