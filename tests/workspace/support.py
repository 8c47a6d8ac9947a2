"""Real repositories, and an independent record of what is in a folder."""

import os
import stat
import subprocess
from pathlib import Path


def git(folder, *args):
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main", "--template=")
    write(folder, files)
    git(folder, "add", "-f", *files)
    git(folder, "commit", "-qm", "A change")


def picture(folder, leave_out=".git"):
    """Each file's bytes and mode, and each link's target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != leave_out]
        for path in (Path(parent, name) for name in (*folders, *files) if name != leave_out):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = path.read_bytes(), stat.S_IMODE(path.stat().st_mode)
    return found


def arm(folder, trap):
    """Names a program in every place of a repository's config where git would run one."""
    program = trap.with_suffix(".sh")
    program.write_text(f"#!/bin/sh\ntouch {trap}\ncat\n")
    program.chmod(0o755)
    (folder / ".git/hooks").mkdir()
    for hook in ("post-checkout", "pre-commit", "post-index-change", "reference-transaction"):
        (folder / ".git/hooks" / hook).symlink_to(program)
    keys = ("filter.x.clean", "filter.x.smudge", "diff.x.textconv", "merge.x.driver")
    for key in (*keys, "core.fsmonitor", "diff.external", "gpg.program"):
        git(folder, "config", key, str(program))
    git(folder, "config", "commit.gpgSign", "true")
