"""python -m soak [--kills N] [--seed S]"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from soak import disk
from soak.night import Night


def main() -> int:
    parser = argparse.ArgumentParser("python -m soak", description="See docs/durability.md.")
    parser.add_argument("--kills", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument(
        "--break-claims",
        action="store_true",
        help="delete the keepers' claims after each kill, and stop at the first repeated effect",
    )
    parser.add_argument("--no-mount", action="store_true", help="fill no disk: limit file sizes")
    parser.add_argument("--mounted", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the soak reads /proc, so it needs Linux")
    if not (args.mounted or args.no_mount) and disk.can_mount():
        os.execvp(disk.UNSHARE[0], [*disk.UNSHARE, *sys.orig_argv, "--mounted"])

    folder = Path(tempfile.mkdtemp(prefix="treadle-soak-")).resolve()
    night = Night(folder, args.seed, mounted=args.mounted)
    faults = night.run(args.kills, args.break_claims)
    print(json.dumps({"seed": args.seed, **night.figures(), "faults": faults}, indent=2))
    if faults:
        print(f"The logs and the effects are in {folder}.", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
