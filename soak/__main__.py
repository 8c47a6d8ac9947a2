"""python -m soak [--kills N] [--seed S]"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

from soak import checks, disk
from soak.night import Night, Plan
from soak.sabotage import SAFEGUARDS
from soak.work import KINDS
from treadle.jobs.sandbox.detection import Missing, detect

SHOWN_FAULTS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m soak", description="See docs/durability.md.")
    parser.add_argument("--kills", type=int, default=1000, metavar="N", help="of the daemon")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS, help="kinds of work")
    parser.add_argument(
        "--without", nargs="+", choices=SAFEGUARDS, default=(), help="safeguards to take away"
    )
    parser.add_argument("--mode-full", action="store_true", help="take the sandbox away too")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--no-mount", action="store_true", help="fill no disk: limit file sizes")
    parser.add_argument("--mounted", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the soak needs Linux, since it reads /proc")
    if isinstance(found := detect(), Missing):
        parser.error(f"the soak needs the sandbox, and {found}")
    return args


def print_report(counts: dict[str, object], verdicts: list[checks.Verdict]) -> None:
    for name, value in counts.items():
        print(f"{value:>14}  {name}")
    for promise, own in groupby(verdicts, lambda verdict: verdict.promise):
        print(f"\n{promise}")
        for verdict in own:
            word = "ok" if verdict.holds else "FAILED" if verdict.cases else "EMPTY"
            print(f"  {word:6}{verdict.cases:6}  {verdict.check.replace('_', ' ')}")
            for fault in verdict.faults[:SHOWN_FAULTS]:
                print(f"{'':18}{fault}")
            if (more := len(verdict.faults) - SHOWN_FAULTS) > 0:
                print(f"{'':18}and {more} more")


def main() -> int:
    args = parse_arguments()
    if not (args.mounted or args.no_mount) and disk.can_mount():
        os.execvp(disk.UNSHARE[0], [*disk.UNSHARE, *sys.orig_argv, "--mounted"])
    folder, began = Path(tempfile.mkdtemp(prefix="treadle-soak-")).resolve(), time.monotonic()
    kinds = dict.fromkeys(args.only)
    plan = Plan(args.kills, args.seed, kinds, args.without, args.mode_full, args.mounted)
    night = Night(folder, plan)
    night.run()

    verdicts = checks.examine(night.seen)
    counts = {
        "seed": args.seed,
        "seconds": round(time.monotonic() - began),
        "disk": "tmpfs" if args.mounted else "RLIMIT_FSIZE",
        **dict(sorted(night.counts.items())),
    }
    if args.json:
        found = {verdict.check: verdict._asdict() for verdict in verdicts}
        print(json.dumps({"counts": counts, "checks": found, "mishaps": night.mishaps}, indent=2))
    else:
        print_report(counts, verdicts)
        for mishap in night.mishaps:
            print(f"\nFAILED: {mishap}")
    # Some checks have no cases unless every kind of work is done.
    judged = [each for each in verdicts if each.cases or len(kinds) == len(KINDS)]
    if night.mishaps or not all(verdict.holds for verdict in judged):
        print(f"The logs, the store and the projects are in {folder}.", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
