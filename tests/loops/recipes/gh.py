"""A stand-in for `gh`, over a JSON file. It refuses flags and fields that gh 2.23 lacks."""

import argparse
import json
import os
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
}


def parsed(command, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in FLAGS[command].split():
        choices = ("open", "closed", "all") if flag == "state" else None
        parser.add_argument(f"--{flag}", choices=choices, required=command == "pr create")
    return vars(parser.parse_args(arguments))


def listing(what, flags, forge):
    fields = flags["json"].split(",")
    if unknown := set(fields) - set(FIELDS[what].split()):
        sys.exit(f"Unknown JSON field: {unknown}")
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
    return json.dumps(found[: int(flags["limit"] or 20)])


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
    if os.environ.get("GH_TOKEN") != "forge-token":
        sys.exit("To get started, run gh auth login")
    forge = json.loads((FOLDER / "forge.json").read_text())
    match arguments:
        case [what, "list", *rest]:
            return listing(what, parsed(f"{what} list", rest), forge)
        case ["pr", "create", *rest]:
            return create(parsed("pr create", rest), forge)
        case ["run", "view", id, "--log-failed"]:
            return next(run["log"] for run in forge["run"] if run["databaseId"] == int(id))
        case ["api", path] if (resource := path.partition("?")[0]) in forge["api"]:
            return json.dumps(forge["api"][resource])
        case ["api", _]:
            sys.exit("gh: Not Found (HTTP 404)")
    sys.exit(f"unknown command {arguments}")


if __name__ == "__main__":
    print(answer(sys.argv[1:]))
