"""The project's check: `check.py [MODULE]`. It tells the witness whose code it really ran."""

import hashlib
import importlib
import subprocess
import sys
from pathlib import Path

import shop
from dotenv import dotenv_values
from markupsafe import escape


def git_id(kind: bytes, content: bytes) -> bytes:
    return hashlib.sha1(b"%b %d\0%b" % (kind, len(content), content)).digest()


def faults(names: list[str], wanted: list[str]) -> list[str]:
    modules = {name: importlib.import_module(f"shop.{name}") for name in names}
    found = [f"{name} is missing" for name in wanted if name not in modules]
    for name, module in modules.items():
        if getattr(module, "EXCLUDES", None) in modules:
            found.append(f"{name} cannot be used beside {module.EXCLUDES}")
        if escape(getattr(module, "LABEL", "<10>")) != "&lt;10&gt;":
            found.append(f"{name} has the wrong label")
    return found


files = sorted(Path(shop.__path__[0]).glob("*.py"))
entries = (b"100644 %b\0%b" % (f.name.encode(), git_id(b"blob", f.read_bytes())) for f in files)
code = git_id(b"tree", b"".join(entries)).hex()
found = faults([file.stem for file in files], sys.argv[1:])
name, verdict = "".join(sys.argv[1:]) or "all", "failed" if found else "passed"
subprocess.run(["bash", "record", f"check {name} {code} {verdict} {Path.cwd()}"], check=True)
if found:
    # As careless a failure as a real test's.
    sys.exit(f"{'; '.join(found)}\nsettings: {dict(dotenv_values('.env'))}")
