"""Where recipes find their work. Each source yields what there is, most pressing first."""

import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from treadle.loops.recipes.forge import RED, Forge, ForgeError, login
from treadle.loops.recipes.plan import Source
from treadle.loops.recipes.pulls import pull_requests
from treadle.loops.recipes.remotes import GITHUB, Repository
from treadle.loops.recipes.updates import updates
from treadle.loops.recipes.work import Scene, Work, digest, shell
from treadle.workspace.git import commit_id

DAY_SECONDS = 86_400
MAX_LOG_CHARS = 24_000
MAX_COMMITS = 200
MAX_REPOSITORIES = 30
MAX_NOTES_CHARS = 1500
MANIFESTS = ("go.mod", "package.json", "pyproject.toml", "Cargo.toml", ".github/workflows")
_REPOSITORY = re.compile(r"(?:(github\.com)[/:]|uses: *)(\w[\w-]*/\w[\w.-]*)")


def red_ci(scene: Scene) -> Iterator[Work]:
    fields = "databaseId,workflowName,headSha,conclusion,event,url"
    runs = scene.forge.listed("run", fields, f"--branch={scene.branch}")
    # A fork's pull request can come from a branch of the same name.
    own = [r for r in runs if r["headSha"] == scene.tip and "pull_request" not in r["event"]]
    latest = {run["workflowName"]: run for run in reversed(own)}
    if red := [run for run in latest.values() if run["conclusion"] in RED]:
        title = f"Mend CI on {scene.branch} at {scene.tip[:7]}"
        yield Work(scene.tip[:12], title, partial(_logs, scene.forge, red))


def _logs(forge: Forge, runs: list[dict[str, Any]]) -> str:
    parts = []
    for run in runs:
        try:
            log = forge.gh("run", "view", str(run["databaseId"]), "--log-failed")
        except ForgeError as error:
            # Logs expire, and a run that never started has none.
            log = f"[No log: {error}]"
        tail = log[-MAX_LOG_CHARS // len(runs) :]
        parts.append(f"{run['workflowName']}: {run['conclusion']}, {run['url']}\n{tail}")
    return "\n\n".join(parts)


def issues(scene: Scene) -> Iterator[Work]:
    label = scene.plan.settings.get("label", "treadle")
    found = scene.forge.listed("issue", "number,title,body,comments,url", f"--label={label}")
    for issue in reversed(found):
        said = [f"{login(each)} commented:\n{each['body']}" for each in issue["comments"]]
        text = "\n\n".join([issue["url"], issue["body"], *said])
        title = f"{issue['title']} (#{issue['number']})"
        yield Work(f"issue-{issue['number']}", title, partial(str, text), digest(title + text))


def activity(scene: Scene) -> Iterator[Work]:
    since = _since(scene, days=1)
    # A commit can be much older than its merge, so a time serves only for the first digest.
    seen = scene.last and commit_id(scene.git, scene.last.base)
    parts = {"Commits": _log(scene, f"^{seen}" if seen else f"--since={since}", scene.tip)}
    for what, heading in (("pr", "Pull requests"), ("issue", "Issues")):
        found = _updated(scene.forge, what, since)
        parts[heading] = "\n".join("#{number} {state} {title} {url}".format(**x) for x in found)
    if text := "\n\n".join(f"{heading}:\n{lines}" for heading, lines in parts.items() if lines):
        yield Work(digest(text), f"Activity since {since}", lambda: text)


def _updated(forge: Forge, what: str, since: str) -> list[dict[str, Any]]:
    flags = ("--state=all", f"--search=updated:>{since}")
    try:
        return forge.listed(what, "number,title,state,url", *flags)
    except ForgeError as error:
        # A fork starts out with its issues turned off.
        if "has disabled issues" in str(error):
            return []
        raise


def _since(scene: Scene, days: int) -> str:
    """As the forge writes times, which then compare as text. `days` is for the first time."""
    at = scene.last.at if scene.last else time.time() - days * DAY_SECONDS
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def _log(scene: Scene, *which: str) -> str:
    flags = ("--no-merges", "--no-show-signature", "--format=%h %an: %s")
    return scene.git.text("log", *flags, f"--max-count={MAX_COMMITS}", *which, "--")


def commits(scene: Scene) -> Iterator[Work]:
    file = scene.plan.settings.get("file", "CHANGELOG.md")
    last = scene.git.text("rev-list", "--max-count=1", scene.tip, "--", file)
    if log := _log(scene, f"{last}..{scene.tip}" if last else scene.tip):
        yield Work(scene.tip[:12], f"Bring {file} up to date", lambda: log)


def releases(scene: Scene) -> Iterator[Work]:
    since = _since(scene, days=7)
    declared = scene.git.text(
        "grep", "-hE", "github.com|uses:", scene.tip, "--", *MANIFESTS, ok=(0, 1)
    )
    named = scene.plan.settings.get("repos", "").replace(",", " ").split()
    own = scene.forge.host or GITHUB
    given = [_repository(name, own) for name in named]
    found = [
        Repository(host or own, name.removesuffix(".git"))
        for host, name in _REPOSITORY.findall(declared)
    ]
    notes = []
    for repository in [*dict.fromkeys(given + found)][:MAX_REPOSITORIES]:
        host, name = repository
        try:
            recent = scene.forge.api(f"repos/{name}/releases?per_page=5", host)
        except ForgeError as error:
            # A manifest's link need not be to a repository, nor to a forge that is within reach.
            if repository in given or (host == own and "HTTP 404" not in str(error)):
                raise
            continue
        notes += [
            f"{name} {each['tag_name']} {each['html_url']}\n{each['body'] or ''}"[:MAX_NOTES_CHARS]
            for each in recent
            if not each["prerelease"] and (each["published_at"] or "") > since
        ]
    if text := "\n\n".join(notes):
        yield Work(digest(text), f"Releases since {since}", lambda: text)


def _repository(name: str, usual_host: str) -> Repository:
    """From [HOST/]OWNER/NAME."""
    host, _, rest = name.partition("/")
    return Repository(host.lower(), rest) if "/" in rest else Repository(usual_host, name)


def experiment(scene: Scene) -> Iterator[Work]:
    """There is always another to try."""
    title = f"Improve on `{scene.plan.settings.get('measure', 'the measure')}`"
    yield Work(os.urandom(6).hex(), title, lambda: f"The baseline is {scene.tip}.")


def own_command(scene: Scene) -> Iterator[Work]:
    plan = scene.plan
    given = {f"RECIPE_{name.upper()}": value for name, value in plan.settings.items()}
    env = {**scene.forge.env, **given, "RECIPE": plan.folder or "", "RECIPE_COMMIT": scene.tip}
    title, _, rest = (text := shell(plan.fetch or "", Path.cwd(), env).strip()).partition("\n")
    if text:
        yield Work(digest(text), title, lambda: rest)


SOURCES: dict[Source | None, Callable[[Scene], Iterator[Work]]] = {
    "red-ci": red_ci,
    "issues": issues,
    "pull-requests": pull_requests,
    "updates": updates,
    "activity": activity,
    "commits": commits,
    "releases": releases,
    "experiment": experiment,
    None: own_command,
}
