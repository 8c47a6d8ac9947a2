import os
import subprocess
from pathlib import Path


def contents(folder):
    """All that is in it, apart from Treadle's home."""
    found = {}
    for above, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".treadle"]
        for path in (Path(above, name) for name in names):
            found[path] = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return found


def shell(folder, command):
    """Runs it as the user would."""
    done = subprocess.run(["bash", "-ec", command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
