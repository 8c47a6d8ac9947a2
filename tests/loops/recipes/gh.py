"""A stand-in for `gh`, over a JSON file. It refuses flags and fields that gh 2.23 lacks.

It chooses a repository and a token as gh does, and the forge has one repository: `origin`'s.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[0]).parent
# Those of the real ones that the stand-in can supply.
FIELDS = {
    "run": "conclusion databaseId event headBranch headSha status url workflowName",
    "pr": "author baseRefName body headRefName headRefOid isCrossRepository isDraft mergeable "
    "number reviewDecision state statusCheckRollup title url",
    "issue": "author body comments labels number state title url",
}
FLAGS = {
    "run list": "json limit branch",
    "pr list": "json limit head state search",
    "issue list": "json limit label state search",
    "pr create": "head base title body-file",
    "pr view": "json",
    "run view": "",
}
# A query for these times out on more than a few pull requests.
COSTLY, FEW = {"mergeable", "reviewDecision", "statusCheckRollup"}, 10
TIMEOUT = "HTTP 504: 504 Gateway Timeout (https://api.github.com/graphql)"


def parsed(command, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in FLAGS[command].split():
        choices = ("open", "closed", "all") if flag == "state" else None
        parser.add_argument(f"--{flag}", choices=choices, required=command == "pr create")
    if command == "run view":
        parser.add_argument("--log-failed", action="store_true", required=True)
    if command.endswith("view"):
        parser.add_argument("number", type=int)
    parser.add_argument("--repo")
    return vars(parser.parse_args(arguments))


def default_host():
    return os.environ.get("GH_HOST") or "github.com"


def sign_in(host):
    name = "GH_TOKEN" if host == "github.com" else "GH_ENTERPRISE_TOKEN"
    if os.environ.get(name) != "forge-token":
        sys.exit("To get started, run gh auth login")


def chosen(command, flags):
    """HOST/OWNER/NAME. The host of `--repo` is taken as it is, and never as an alias of ssh's."""
    variable = None if command == "pr create" else os.environ.get("GH_REPO")
    if given := flags["repo"] or variable:
        if not re.fullmatch(r"([^/]+/)?[^/]+/[^/]+", given):
            sys.exit(f'expected the "[HOST/]OWNER/REPO" format, got "{given}"')
        return given if given.count("/") == 2 else f"{default_host()}/{given}"
    for remote in ("upstream", "github", "origin"):
        url = subprocess.run(["git", "remote", "get-url", remote], capture_output=True, text=True)
        if found := re.fullmatch(r"https://(.*?)(\.git)?\n", url.stdout):
            return found[1]
    sys.exit("none of the git remotes configured for this repository point to a known GitHub host")


def fields_of(what, flags):
    fields = flags["json"].split(",")
    if unknown := set(fields) - set(FIELDS[what].split()):
        sys.exit(f"Unknown JSON field: {unknown}")
    return fields


def listing(what, flags, forge):
    fields = fields_of(what, flags)
    if forge[what] is None:
        sys.exit(f"the '{forge['repository'].partition('/')[2]}' repository has disabled issues")
    state = (flags.get("state") or "open").upper()
    tests = {
        "branch": lambda item, name: item["headBranch"] == name,
        "head": lambda item, name: item["headRefName"] == name,
        "label": lambda item, name: {"name": name} in item["labels"],
        "search": lambda item, query: item["updatedAt"] > query.split("updated:>")[1],
    }
    found = [
        {field: item[field] for field in fields}
        for item in reversed(forge[what])
        if what == "run" or state in ("ALL", item["state"])
        if all(test(item, flags[flag]) for flag, test in tests.items() if flags.get(flag))
    ]
    found = found[: int(flags["limit"] or (20 if what == "run" else 30))]
    if COSTLY & set(fields) and len(found) > FEW:
        sys.exit(TIMEOUT)
    return json.dumps(found)


def view(flags, forge):
    pull = next(pull for pull in forge["pr"] if pull["number"] == flags["number"])
    if pull.get("times_out"):
        sys.exit(TIMEOUT)
    return json.dumps({field: pull[field] for field in fields_of("pr", flags)})


def api(path, forge):
    sign_in(default_host())
    if (resource := f"{default_host()}/{path.partition('?')[0]}") not in forge["api"]:
        sys.exit("gh: Not Found (HTTP 404)")
    return reply if isinstance(reply := forge["api"][resource], str) else json.dumps(reply)


def create(flags, forge):
    """Unlike the forge, it accepts a second one for a branch, so that a test can see it."""
    assert flags["body_file"] == "-"
    if (FOLDER / "refuse").exists():
        sys.exit("HTTP 502")
    for branch in (flags["head"], flags["base"]):
        verify = ["git", "-C", forge["remote"], "rev-parse", "--verify", f"refs/heads/{branch}"]
        subprocess.run(verify, check=True, capture_output=True)
    url = f"https://forge.invalid/pull/{len(forge['pr']) + 1}"
    pull = {"headRefName": flags["head"], "baseRefName": flags["base"], "title": flags["title"]}
    pull |= {"body": sys.stdin.read(), "url": url, "state": "OPEN", "isCrossRepository": False}
    forge["pr"].append(pull)
    (FOLDER / "draft").write_text(json.dumps(forge))
    (FOLDER / "draft").replace(FOLDER / "forge.json")
    while (FOLDER / "hold").exists():
        time.sleep(0.01)
    if (FOLDER / "lose").exists():
        sys.exit("connection reset")
    return url


def answer(arguments):
    forge = json.loads((FOLDER / "forge.json").read_text())
    if arguments[0] == "api":
        (path,) = arguments[1:]
        return api(path, forge)
    if (command := " ".join(arguments[:2])) not in FLAGS:
        sys.exit(f"unknown command {arguments}")
    flags = parsed(command, arguments[2:])
    repository = chosen(command, flags)
    sign_in(repository.partition("/")[0])
    if repository.lower() != forge["repository"]:
        sys.exit(f"GraphQL: Could not resolve to a Repository with the name '{repository}'.")
    match command:
        case "pr create":
            return create(flags, forge)
        case "pr view":
            return view(flags, forge)
        case "run view":
            return next(run["log"] for run in forge["run"] if run["databaseId"] == flags["number"])
    return listing(arguments[0], flags, forge)


if __name__ == "__main__":
    print(answer(sys.argv[1:]))
