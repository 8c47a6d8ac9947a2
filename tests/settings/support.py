import os
import subprocess

from tests.pictures import png
from treadle.settings import trust

# The ways in which ordinary editors save one text.
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "padded": lambda text: ("\n" + text.replace("---\n", "--- \n") + "\n\n").encode(),
    "unended": lambda text: text.rstrip("\n").encode(),
}
PNG = png()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def skill(folder, name, description="Does it.", extra=""):
    front = f"name: {name}\ndescription: {description}\n{extra}"
    return put(folder / name / "SKILL.md", f"---\n{front}---\nSteps of {name}.\n")


def role(folder, name, front="", prompt="Be strict."):
    return put(folder / f"{name}.md", f"---\ndescription: The {name}.\n{front}\n---\n{prompt}\n")


def vouch(home, root):
    trust.grant(home, root, trust.fingerprint(home, root))


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Add everything")


def sized(path, size, start=b""):
    """Sparse, so that a large file costs nothing."""
    os.truncate(put(path, start), size)
    return path
