"""The web page: HTML that the daemon renders, and a little script."""

from treadle.server.web import access, loops, overview, sessions, submit, teams

ROUTES = [
    route
    for module in (access, loops, overview, submit, sessions, teams)
    for route in module.ROUTES
]
