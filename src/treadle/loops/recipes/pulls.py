"""How the open pull requests stand.

The forge gives up on a query that takes long, as one for many pull requests' checks does. So the
listing has only what is cheap, and the rest is asked of each.
"""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from treadle.core.text import one_line
from treadle.loops.recipes.forge import RED, Forge, ForgeError, login
from treadle.loops.recipes.work import Scene, Work, digest

# More at once would risk the forge's limit on concurrent requests.
ASKED_AT_ONCE = 4
TRIES = 2
# These keep a line short, so that a busy project's fit in one brief.
MAX_NAME_CHARS = 80
MAX_CHECKS_NAMED = 3
_SERVER_ERROR = re.compile(r"(?:HTTP|status code:) 5\d\d|Something went wrong while executing")


def pull_requests(scene: Scene) -> Iterator[Work]:
    listed = scene.forge.listed("pr", "number,title,url,author,isDraft,headRefOid")
    pulls = [pull for pull in listed if not pull["isDraft"]]
    with ThreadPoolExecutor(ASKED_AT_ONCE) as pool:
        states = [*pool.map(partial(_state, scene.forge), pulls)]
    if states and all("unknown" in state for state in states):
        raise ForgeError("the forge gave a server's error for every open pull request")
    # Should the brief be cut, those that need nobody are the first to go.
    ordered = sorted(zip(pulls, states, strict=True), key=lambda pair: not pair[1])
    if text := "\n".join(_line(pull, state) for pull, state in ordered):
        yield Work("pull-requests", "The open pull requests", lambda: text, digest(text))


def _state(forge: Forge, pull: dict[str, Any]) -> dict[str, Any]:
    """What calls for a person. One that the forge keeps failing on does not hide the others."""
    fields = "--json=reviewDecision,mergeable,statusCheckRollup"
    for _ in range(TRIES):
        try:
            found = json.loads(forge.gh("pr", "view", str(pull["number"]), fields))
        except ForgeError as error:
            if not _SERVER_ERROR.search(str(error)):
                raise
        else:
            state = {"review": found["reviewDecision"], "failing": _failing(found)}
            state["conflicts"] = found["mergeable"] == "CONFLICTING"
            return {name: value for name, value in state.items() if value}
    return {"unknown": True}


def _failing(pull: dict[str, Any]) -> list[str]:
    # A check run has a name and a conclusion. A commit status has a context and a state.
    names = sorted(
        one_line(check.get("name") or check["context"], MAX_NAME_CHARS)
        for check in pull["statusCheckRollup"] or ()
        if (check.get("conclusion") or check.get("state") or "").lower() in RED
    )
    more = len(names) - MAX_CHECKS_NAMED
    return [*names[:MAX_CHECKS_NAMED], f"and {more} more"] if more > 0 else names


def _line(pull: dict[str, Any], state: dict[str, Any]) -> str:
    facts = {"number": pull["number"], "title": one_line(pull["title"], MAX_NAME_CHARS)}
    facts |= {"url": pull["url"], "head": pull["headRefOid"], "author": login(pull)}
    return json.dumps(facts | state, ensure_ascii=False)
