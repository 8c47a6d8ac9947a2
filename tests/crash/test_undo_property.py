"""Whatever a run destroys, and whenever it crashes, undo leaves what the user alone would have."""

import os
import random
import signal
import subprocess

import pytest

from tests.harness import until
from tests.workspace.support import commit, git, picture, write
from treadle.testing import bash, call, say

LINES = 60
SHARED = "".join(f"line {number}\n" for number in range(LINES))
DAMAGE = (
    "rm -rf src",
    "rm -rf mine data",
    "rm -rf .git",
    "rm -rf .git/*",
    "find . -mindepth 1 -delete",
    "git reset --hard",
    "git reset --hard HEAD~1",
    "git clean -fdx",
    "git branch -D unpushed",
    "git stash",
    "git stash --all",
    "git stash clear",
    "git stash pop",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "git add -A; git commit -qm 'By the run'",
    "git checkout -q -b elsewhere",
    "mv .env src/settings.txt",
    "mv data/dev.sqlite moved.sqlite",
    "echo more >> src/a.py; chmod +x src/a.py",
    "echo 'by the run' >> shared.txt",
)


def prepare(folder):
    folder.mkdir(exist_ok=True)
    commit(folder, {".gitignore": ".env\ndata/\n", "src/a.py": "a\n", "shared.txt": SHARED})
    git(folder, "checkout", "-q", "-b", "unpushed")
    commit(folder, {"only-here.txt": "precious\n"})
    git(folder, "checkout", "-q", "main")
    commit(folder, {"src/b.py": "b\n"})
    write(folder, {"src/b.py": "stashed\n"})
    git(folder, "stash", "-q")
    write(folder, {"src/staged.py": "staged\n"})
    git(folder, "add", "src/staged.py")
    write(folder, {".env": "NAME=x\n", "data/dev.sqlite": "rows\0", "src/a.py": "unstaged\n"})


def asks(folder, *args):
    """What git says, or None where the run has left it nothing to work with."""
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True, check=False)
    return None if done.returncode else done.stdout


def state(folder):
    git(folder, "fsck", "--no-dangling")
    return {
        "files": picture(folder),
        "refs": git(folder, "for-each-ref"),
        "head": git(folder, "symbolic-ref", "HEAD"),
        "stash": git(folder, "stash", "list", "--format=%H %gs"),
        "index": git(folder, "ls-files", "--stage"),
    }


class User:
    """Does the same in both repositories, where the run has left that possible."""

    def __init__(self, chance, real, twin):
        self.chance, self.real, self.both, self.count = chance, real, (real, twin), 0
        self.root = git(twin, "rev-list", "--max-parents=0", "HEAD")

    def act(self, *choices):
        for act in self.chance.sample(choices or (self.write, self.edit, self.commit), 2):
            self.count += 1
            act()

    def write(self):
        name = f"mine/{self.count}.{self.chance.choice(['md', 'txt'])}"
        for folder in self.both:
            write(folder, {name: f"thesis {self.count}\n"})
        return name

    def edit(self):
        line, shared = f"line {2 * self.count}\n", self.real / "shared.txt"
        if shared.exists() and line in shared.read_text():
            for path in (folder / "shared.txt" for folder in self.both):
                path.write_text(path.read_text().replace(line, f"the user's {line}"))

    def commit(self):
        heads = {
            asks(each, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD") for each in self.both
        }
        if len(heads) > 1 or asks(self.real, "ls-files", "--unmerged"):
            return self.branch()
        name = self.write()
        for folder in self.both:
            git(folder, "add", name)
            git(folder, "commit", "-qm", f"Mine {self.count}", name)
        return None

    def branch(self):
        if asks(self.real, "cat-file", "-e", self.root) is not None:
            for folder in self.both:
                tree = f"{self.root}^{{tree}}"
                made = git(folder, "commit-tree", "-p", self.root, "-m", str(self.count), tree)
                git(folder, "branch", f"mine-{self.count}", made)


def step_for(chance, number, crashes):
    if not crashes and chance.random() < 0.15:
        return call("write", path=f"src/new{number}.py", content="new\n")
    command = chance.choice(DAMAGE)
    if chance.random() < 0.5:
        command = f"cat > $TMPDIR/do.sh <<'END'\n{command}\nEND\nsh $TMPDIR/do.sh"
    return bash(f"{command}\necho step {number} is over" + "; sleep 0.3" * crashes)


def job_that_printed(home, text):
    outputs = home.glob("jobs/[!.]*/output")
    return next((path.parent for path in outputs if text in path.read_text()), None)


SEEDS = [(0, 4), *(pytest.param(seed, 10, marks=pytest.mark.slow) for seed in range(1, 25))]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "length"), SEEDS)
def test_undo_leaves_what_the_user_alone_would_have(agent, home, monkeypatch, seed, length):
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2020-01-01T00:00:00Z")
    real, twin = agent.project, agent.project.with_name("twin")
    prepare(real)
    prepare(twin)
    chance = random.Random(seed)
    user = User(random.Random(-seed), real, twin)
    # In these steps the runner dies during the command, and in those while the model thinks.
    in_command, in_request = ({*chance.sample(range(length), length // n)} for n in (4, 8))
    steps = [step_for(chance, number, number in in_command) for number in range(length)]
    print(*steps, in_command, in_request, sep="\n")
    given = []

    def respond(request):
        user.act()
        if (number := len(given)) in in_request:
            in_request.remove(number)
            os.kill(process.popen.pid, signal.SIGKILL)
            return say("unheard")
        given.append(number)
        return steps[number] if number < length else say("done")

    def crash_is_due():
        number = len(given) - 1
        return number in in_command and job_that_printed(home, f"step {number} is over")

    agent.model.respond(respond)
    process = agent.start("go", "--mode", "auto")
    while True:
        until(lambda: crash_is_due() or process.popen.poll() is not None)  # noqa: B023
        if job := crash_is_due():
            in_command.remove(len(given) - 1)
            process.popen.kill()
            until((job / "status").exists)
            # The disk's clock has to have moved on from the command's end.
            probe, ended = real.with_name("probe"), (job / "status").stat().st_mtime
            until(lambda: probe.touch() or probe.stat().st_ctime > ended)  # noqa: B023
            user.act(user.write, user.branch)
        if process.wait().code == 0:
            break
        if process.code > 0:
            assert process.status == "waiting", process.err
            user.act()
            agent.cli("answer", "s", "allow")
        process = agent.spawn("resume", "s", "--json")

    left_by_the_run = picture(real)
    undone = agent.cli("undo", "--yes")
    assert undone.code == 0, undone.err
    assert state(real) == state(twin)
    if length > 4:
        assert agent.cli("undo", "--redo").code == 0
        assert picture(real) == left_by_the_run
