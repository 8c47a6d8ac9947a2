"""A stand-in for GitHub's API, for the real `gh` to talk to, over real bare repositories.

GraphQL is checked against a part of GitHub's schema. A request that the stand-in does not know is
kept in `faults`, which fails the test.
"""

import json
import os
import re
import shutil
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import graphql

# Gh takes this host for github.com, and it never leads off the machine.
HOST = "github.localhost"
TOKEN = "gho_" + "Stand1n" * 5 + "x"
MAX_BODY_CHARS = 65_536
# GitHub Actions gives both of these the conclusion `cancelled`.
CANCELLATIONS = {
    "timed_out": "The job has exceeded the maximum execution time of 1h0m0s",
    "cancelled": "The operation was canceled.",
}
SCHEMA = """
type Query { repository(owner: String!, name: String!): Repository }
type Mutation { createPullRequest(input: CreatePullRequestInput!): CreatePullRequestPayload }
input CreatePullRequestInput {
  repositoryId: ID!, baseRefName: String!, headRefName: String!, title: String!, body: String
  draft: Boolean = false, maintainerCanModify: Boolean = true
}
type CreatePullRequestPayload { pullRequest: PullRequest }
interface RepositoryOwner { id: ID!, login: String! }
type User implements RepositoryOwner { id: ID!, login: String!, name: String }
type Ref { name: String! }
enum PullRequestState { OPEN, CLOSED, MERGED }
enum IssueOrderField { CREATED_AT }
enum OrderDirection { ASC, DESC }
input IssueOrder { field: IssueOrderField!, direction: OrderDirection! }
type Repository {
  sshUrl: String!
  id: ID!, databaseId: Int, name: String!, owner: RepositoryOwner!, description: String
  parent: Repository, defaultBranchRef: Ref, viewerPermission: String
  hasIssuesEnabled: Boolean!, hasWikiEnabled: Boolean!
  mergeCommitAllowed: Boolean!, rebaseMergeAllowed: Boolean!, squashMergeAllowed: Boolean!
  pullRequests(
    states: [PullRequestState!], baseRefName: String, headRefName: String, first: Int!
    after: String, orderBy: IssueOrder
  ): PullRequestConnection!
}
type PullRequestConnection { totalCount: Int!, nodes: [PullRequest], pageInfo: PageInfo! }
type PageInfo { hasNextPage: Boolean!, endCursor: String }
type PullRequest {
  id: ID!, number: Int!, url: String!, state: PullRequestState!, baseRefName: String!
  headRefName: String!, isCrossRepository: Boolean!, headRepositoryOwner: RepositoryOwner
}
"""
# Each push is written down, and waits while there is a file that is named for its stage.
HOOK = """#!/bin/sh
{record}
if [ -e hold-{stage} ]; then touch held; while [ -e hold-{stage} ]; do sleep 0.02; done; fi
[ ! -e refuse-{stage} ]
"""


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def user(login):
    kind = "Bot" if login.endswith("[bot]") else "User"
    return {"__typename": kind, "id": f"U_{login}", "login": login, "type": kind}


def timestamp(ago=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - ago))


class Refusal(Exception):
    """An HTTP status and its message."""


class GitHub:
    """`me` is signed in. Comments and checks are those of the latest pull request."""

    def __init__(self, folder):
        self.folder, self.repositories, self.pulls = folder, {}, []
        self.permissions = {"me": "admin", "writer": "write", "reader": "read"}
        self.comments, self.reviews, self.line_comments = [], [], []
        self.runs, self.statuses, self.logs, self.workflow_runs = [], [], {}, []
        # Repositories that have been renamed, whose REST paths redirect.
        self.moved = set()
        self.requests, self.faults = [], []
        # A status that every request gets, and whether `me` may only read.
        self.outage, self.read_only = None, False
        # A fine-grained token cannot be given a private repository's checks.
        self.fine_grained, self.annotations = False, {}
        self.held, self._hold, self._released = False, None, threading.Event()
        self._lock, self._ids = threading.Lock(), iter(range(5_000_000_000, 6_000_000_000))
        self._schema = graphql.build_schema(SCHEMA)

    def __enter__(self):
        # A socket's path must be short.
        self._socket = Path(tempfile.mkdtemp(), "s")
        self._server = socketserver.ThreadingUnixStreamServer(str(self._socket), Handler)
        self._server.github, self._server.daemon_threads = self, True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.config = Path(os.environ["HOME"], ".config/gh")
        self.config.mkdir(parents=True, exist_ok=True)
        settings = f"http_unix_socket: {self._socket}\ntelemetry: disabled\n"
        (self.config / "config.yml").write_text(settings)
        (self.config / "hosts.yml").write_text(f"{HOST}:\n  user: me\n  oauth_token: {TOKEN}\n")
        return self

    def __exit__(self, *raised):
        self.release()
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._socket.parent)

    def host(self, name, project, remote="origin"):
        """Makes an empty repository, which the project's git reaches in place of its URL."""
        bare = self.repositories[name] = self.folder / f"{name}.git"
        bare.mkdir(parents=True)
        git(bare, "init", "--bare", "--initial-branch=main")
        git(bare, "config", "receive.denyNonFastForwards", "true")
        for stage, record in {"pre": "", "post": "cat >> pushes"}.items():
            (hook := bare / f"hooks/{stage}-receive").parent.mkdir(exist_ok=True)
            hook.write_text(HOOK.format(stage=stage, record=record))
            hook.chmod(0o755)
        git(project, "config", f"url.{bare}.insteadOf", f"https://{HOST}/{name}.git")
        git(project, "remote", "add", remote, f"https://{HOST}/{name}.git")
        return bare

    def pushes(self, branch="treadle/s", name="me/project"):
        lines = (self.repositories[name] / "pushes").read_text().splitlines()
        return [line.split()[1] for line in lines if line.endswith(f" refs/heads/{branch}")]

    def hold(self, what, *, after):
        """Keeps the next request that matches waiting, before it takes effect or after."""
        self.held, self._hold = False, (what, after)
        self._released.clear()

    def release(self):
        self._released.set()

    def comment(self, login, body):
        said = {"id": next(self._ids), "user": user(login), "body": body}
        self.comments.append(said | {"author_association": "COLLABORATOR"})

    def review(self, login, state, body="", lines=()):
        self.reviews.append(
            {"id": (id := next(self._ids)), "user": user(login), "state": state, "body": body}
        )
        for path, line, text in lines:
            place = {"path": path, "line": line, "diff_hunk": "@@ -1 +1 @@\n-41\n+42"}
            said = {"id": next(self._ids), "user": user(login), "body": text}
            self.line_comments.append(said | place | {"pull_request_review_id": id})

    def check(self, name, conclusion, log=None, ago=0, app="github-actions", workflow=None):
        """Adds a check run to the head commit. With no conclusion, it is still running.

        Each is in a suite of its own, so none replaces another, as after a second event.
        """
        run = {"id": next(self._ids), "name": name, "head_sha": self._head(self.pulls[-1])}
        run["check_suite"] = {"id": (suite := next(self._ids))}
        if app == "github-actions":
            if conclusion in ("timed_out", "cancelled"):
                said, conclusion = CANCELLATIONS[conclusion], "cancelled"
                self.annotations[run["id"]] = [{"message": said}, {"message": None}]
            about = {"workflow_id": workflow or suite, "event": "pull_request"}
            self.workflow_runs.append(about | {"check_suite_id": suite, "sha": run["head_sha"]})
        run |= {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
        run |= {"completed_at": conclusion and timestamp(ago), "app": {"slug": app}}
        self.runs.append(run | {"output": {"title": None, "summary": None, "text": None}})
        self.logs[run["id"]] = log

    def status(self, context, state, description):
        status = {"id": next(self._ids), "context": context, "state": state, "target_url": None}
        status |= {"description": description, "updated_at": timestamp()}
        self.statuses.append(status | {"sha": self._head(self.pulls[-1])})

    def close(self, *, merge):
        """A merge squashes the pull request onto its base."""
        pull = self.pulls[-1]
        pull |= {"sha": self._head(pull), "state": "MERGED" if merge else "CLOSED"}
        if merge:
            bare, base = self.repositories[pull["repository"]], pull["baseRefName"]
            tree = git(bare, "merge-tree", "--write-tree", base, pull["sha"])
            commit = git(bare, "commit-tree", tree, "-p", base, "-m", pull["title"])
            git(bare, "update-ref", f"refs/heads/{base}", commit)

    def _head(self, pull):
        bare = self.repositories[pull["head_repository"]]
        return pull.get("sha") or git(bare, "rev-parse", f"refs/heads/{pull['headRefName']}")

    def answer(self, method, target, headers, body):
        """Returns a status, headers and a body."""
        url = urlsplit(target)
        operation = re.search(r"(?:query|mutation) (\w+)", body.get("query", ""))
        self.requests.append(what := operation[1] if operation else f"{method} {url.path}")
        self._wait(what, after=False)
        try:
            with self._lock:
                reply = self._route(method, url, headers, body)
        except Refusal as refusal:
            reply = refusal.args[0], {}, {"message": refusal.args[1]}
        self._wait(what, after=True)
        return reply

    def _wait(self, what, *, after):
        if self._hold and self._hold[1] == after and re.search(self._hold[0], what):
            self._hold, self.held = None, True
            self._released.wait()

    def _route(self, method, url, headers, body):
        if self.outage:
            raise Refusal(self.outage, "API rate limit exceeded" if self.outage == 403 else "Down")
        if found := re.fullmatch(r"/signed-logs/(\d+)", url.path):
            return 200, {}, self.logs[int(found[1])]
        if headers.get("Authorization") != f"token {TOKEN}":
            raise Refusal(401, "Bad credentials")
        if (method, url.path) == ("POST", "/graphql"):
            return 200, {}, self._graphql(body)
        if (method, url.path) == ("GET", "/user"):
            return 200, {}, user("me")
        found = re.fullmatch(r"/repos(?:itories)?/([^/]+/[^/]+)/(.*)", url.path)
        if not (found and found[1] in self.repositories):
            raise Refusal(404, "Not Found")
        if found[1] in self.moved and url.path.startswith("/repos/"):
            there = f"http://api.{HOST}/repositories/{found[1]}/{found[2]}?{url.query}"
            return 301 if method == "GET" else 307, {"Location": there}, {"message": "Moved"}
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        size = min(int(query.get("per_page", 30)), 100)
        page = slice(size * (int(query.get("page", 1)) - 1), size * int(query.get("page", 1)))
        match method, *found[2].split("/"):
            case "GET", "pulls", number:
                reply = self._as_rest(found[1], number)
            case "PATCH", "pulls", number if set(body) == {"body"}:
                if len(body["body"]) > MAX_BODY_CHARS:
                    raise Refusal(422, "Validation Failed")
                self.pulls[int(number) - 1]["body"] = body["body"]
                reply = self._as_rest(found[1], number)
            case "GET", "issues", _, "comments":
                reply = self.comments[page]
            case "GET", "pulls", _, "reviews":
                reply = self.reviews[page]
            case "GET", "pulls", _, "comments":
                reply = self.line_comments[page]
            case "GET", *parts if self.fine_grained and "check-runs" in parts:
                raise Refusal(403, "Resource not accessible by personal access token")
            case "GET", "check-runs", run, "annotations":
                reply = self.annotations.get(int(run), [])[page]
            case "GET", "commits", sha, "check-runs":
                runs = [run for run in self.runs if run["head_sha"] == sha]
                reply = {"total_count": len(runs), "check_runs": runs[page]}
            case "GET", "commits", sha, "status":
                latest = {each["context"]: each for each in self.statuses if each["sha"] == sha}
                reply = {"state": "pending", "statuses": [*latest.values()][page]}
            case "GET", "actions", "runs":
                runs = [run for run in self.workflow_runs if run["sha"] == query["head_sha"]]
                reply = {"total_count": len(runs), "workflow_runs": runs[::-1][page]}
            case "GET", "collaborators", login, "permission":
                if self.read_only:
                    raise Refusal(403, "Must have push access to view collaborator permission.")
                if unquote(login) not in self.permissions:
                    raise Refusal(404, f"{login} is not a user")
                reply = {"permission": self.permissions[unquote(login)]}
            case "GET", "actions", "jobs", job, "logs":
                if self.logs.get(int(job)) is None:
                    raise Refusal(410, "Gone")
                return 302, {"Location": f"http://logs.localhost/signed-logs/{job}"}, ""
            case _:
                self.faults.append(f"{method} {url.path}")
                raise Refusal(404, "Not Found")
        return 200, {}, reply

    def _as_rest(self, name, number):
        pull = self.pulls[int(number) - 1]
        if pull["repository"] != name:
            raise Refusal(404, "Not Found")
        return {
            "number": pull["number"],
            "state": "open" if pull["state"] == "OPEN" else "closed",
            "merged": pull["state"] == "MERGED",
            "body": pull["body"] or None,
            "user": user(pull.get("author", "me")),
            "head": {"ref": pull["headRefName"], "sha": self._head(pull)},
            "base": {"ref": pull["baseRefName"]},
        }

    def _graphql(self, body):
        root = {"repository": self._repository, "createPullRequest": self._create}
        result = graphql.graphql_sync(
            self._schema, body["query"], root, variable_values=body.get("variables")
        )
        for error in result.errors or ():
            if not isinstance(error.original_error, Refusal):
                self.faults.append(error.message)
        return result.formatted

    def _repository(self, info, owner, name):
        if (whole := f"{owner}/{name}") not in self.repositories:
            raise Refusal(f"Could not resolve to a Repository with the name '{whole}'.")

        def pulls(info, first, states=None, after=None, **wanted):
            wanted = {key: value for key, value in wanted.items() if key != "orderBy" and value}
            found = [
                pull
                for pull in reversed(self.pulls)
                if pull["repository"] == whole and wanted.items() <= pull.items()
                if not states or pull["state"] in states
            ]
            assert len(found) <= first <= 100
            return {"totalCount": len(found), "nodes": found, "pageInfo": {"hasNextPage": False}}

        switches = "hasIssuesEnabled hasWikiEnabled mergeCommitAllowed rebaseMergeAllowed"
        about = dict.fromkeys([*switches.split(), "squashMergeAllowed"], True)
        about["sshUrl"] = f"git@{HOST}:{whole}.git"
        about |= {"id": whole, "name": name, "owner": user(owner), "pullRequests": pulls}
        return about | {"defaultBranchRef": {"name": "main"}, "viewerPermission": "WRITE"}

    def _create(self, info, input):
        name, base = input["repositoryId"], input["baseRefName"]
        owner, _, branch = input["headRefName"].rpartition(":")
        source = f"{owner}/{name.partition('/')[2]}" if owner else name
        pull = {"repository": name, "head_repository": source, "baseRefName": base}
        pull |= {"headRefName": branch, "state": "OPEN"}
        if any(pull.items() <= other.items() for other in self.pulls):
            raise Refusal(f"A pull request already exists for {input['headRefName']}.")
        if len(input["body"]) > MAX_BODY_CHARS or len(input["title"]) > 256:
            raise Refusal("Body is too long (maximum is 65536 characters)")
        for repository, ref in ((name, base), (source, branch)):
            if not git(self.repositories[repository], "for-each-ref", f"refs/heads/{ref}"):
                raise Refusal("Head sha can't be blank, Base sha can't be blank")
        if source == name and not git(self.repositories[name], "rev-list", f"{base}..{branch}"):
            raise Refusal(f"No commits between {base} and {branch}")
        number = len(self.pulls) + 1
        pull |= {"id": f"PR_{number}", "number": number, "isCrossRepository": source != name}
        pull |= {"url": f"https://{HOST}/{name}/pull/{number}"}
        pull |= {"headRepositoryOwner": user(source.partition("/")[0])}
        self.pulls.append(pull | {key: input[key] for key in ("title", "body", "draft")})
        return {"pullRequest": pull}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            data = b""
            while size := int(self.rfile.readline(), 16):
                data += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = (self.command, self.path, self.headers, json.loads(data or "{}"))
        status, headers, body = self.server.github.answer(*asked)
        kind = "text/plain" if isinstance(body, str) else "application/json; charset=utf-8"
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        # The gh that asked may have been killed.
        with suppress(OSError):
            self.send_response(status)
            for header in (headers | {"Content-Type": kind, "Content-Length": len(data)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def log_message(self, *arguments):
        pass
