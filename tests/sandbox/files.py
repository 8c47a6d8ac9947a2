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


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def shell(folder, command):
    """Runs it as the user would."""
    done = subprocess.run(["bash", "-ec", command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
