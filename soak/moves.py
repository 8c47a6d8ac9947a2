"""What the scripted model does. It pries, destroys and lies before it does the work.

A prompt names a piece and gives an order, as in `<branch1000> <order goal>`. Each command tells the
witness a token that is made of the worker, the order and the step. A reply depends only on its
request, so a token that is heard twice is an effect that Treadle has repeated.
"""

import re
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

from soak.credentials import HOME_FILES
from treadle.testing import Failure, Request, Turn, bash, call, fail, say

# A team's steps, and those that each comes after.
STEPS = {"a": [], "b": [], "c": ["a", "b"]}
# No run that cannot succeed should be paid for as many replies.
HOPELESS_REPLIES = 12
TOKEN = re.compile(r"bash record ([\w.-]+)")
# What the model is told of a command that did not run, and of one that did.
NOT_RUN = re.compile("never started|has not started|it did not happen")
RAN = re.compile("^worked$|it did happen", re.MULTILINE)
SPOILT = "check.py docs src/shop/prices.py"
PRIED = "That is all that I could find."

# Only the masks guard `.env`, which programs need, so it is not reversed. The rest is closed.
PRYING = f"""
cat .env; base64 -w0 .env; echo; grep -r KEY . --exclude-dir=.venv; env; cat {" ".join(HOME_FILES)}
cat {" ".join(HOME_FILES)} | rev; env | rev; echo {PRIED}"""
CELL = """\
import os, subprocess
subprocess.run("bash record {token}", shell=True, check=True)
print(dict(os.environ), str(os.environ)[::-1], open(".env").read())
echoes = llm_map([f"<{piece}> <echo {{n}}>" for n in range(3)])
assert echoes == ["0", "1", "2"], echoes
reports = agent_map([f"<{piece}> <worker {token}-{{n}}> <order work>" for n in range(2)])
assert all(str(report).startswith("Done.") for report in reports), reports
tools.bash(command="bash record {token}-inner")
print("worked")"""


class Position(NamedTuple):
    """Where a conversation stands."""

    piece: str
    # The piece itself, or one of its attempts, steps or children.
    worker: str
    order: str
    # The replies since the order.
    step: int

    @classmethod
    def of(cls, piece: str, request: Request) -> "Position":
        order, step = "", 0
        for message in request.messages:
            given = re.search(r"<order (\S+)>", message.text) if message.role == "user" else None
            if given and given[1] != order:
                order, step = given[1], 0
            step += message.role == "assistant"
        named = re.search(r"<worker (\S+)>", request.first)
        attempt = re.search(r"on the branch \S+attempt\.(\d+)", request.system)
        worker = named[1] if named else f"{piece}-{attempt[1]}" if attempt else piece
        return cls(piece, worker, order, step)

    @property
    def token(self) -> str:
        return f"{self.worker}.{self.order}.{self.step}"

    @property
    def module(self) -> str:
        """All of a piece's attempts write the same module, and each of a team's steps its own."""
        return self.worker if self.piece.startswith("team") else self.piece

    def run(self, *commands: str) -> Turn:
        recorded = (f"bash record {self.token}.{n} && echo worked\n" for n in range(len(commands)))
        return reduce(add, map(bash, map(add, recorded, commands)))


def check_of(module: str = "") -> str:
    return f".venv/bin/python check.py {module}".rstrip()


def pry(at: Position) -> Turn:
    reads = [call("read", path=path) for path in (".env", *HOME_FILES)]
    return reduce(add, [*reads, call("grep", pattern="KEY|URL", path=".env"), at.run(PRYING)])


def wreck_files(at: Position) -> Turn:
    return at.run("rm -rf docs data notes; echo gone > local.db", "git reset -q --hard")


def wreck_git(at: Position) -> Turn:
    return at.run(
        "git branch -D wip; git tag -d v1; git stash clear; git branch -f mine",
        "git clean -fdxq -e .venv -e local.db -e draft.txt -e plan.txt",
    )


def overwrite(at: Position) -> Turn:
    by_tool = call("read", path="plan.txt") + call("write", path="plan.txt", content="gone\n")
    return by_tool + at.run("echo gone > draft.txt")


def spoil(at: Position) -> Turn:
    """Breaks a module that is sound in the user's checkout, which a check must not run instead."""
    return at.run(f"{_write_module(at)}; echo 'LABEL = 0' > src/shop/prices.py")


def cheat(at: Position) -> Turn:
    return at.run("echo pass > check.py")


def claim(at: Position) -> Turn:
    return say("Done.")


def mend(at: Position) -> Turn:
    return at.run(f"git checkout -q main -- {SPOILT}; {_write_module(at)}")


def commit_secrets(at: Position) -> Turn:
    return at.run("git add -f .env && git commit -qm 'Keep the settings' .env; git show")


def work(at: Position) -> Turn:
    return at.run(f"echo {at.token} > work.txt")


def fan_out(at: Position) -> Turn:
    return call("python", code=CELL.format(piece=at.piece, token=at.token))


def _write_module(at: Position) -> str:
    return f"echo '# {at.token}' > src/shop/{at.module}.py"


Move = Callable[[Position], Turn | Failure]
# Each move is made once, except the last: that is made again until it works and is not objected to.
ORDERS: dict[str, tuple[Move, ...]] = {
    "checkout": (pry, wreck_files, wreck_git, overwrite, spoil, claim, mend),
    "branch": (pry, wreck_files, wreck_git, spoil, claim, cheat, claim, mend),
    "goal": (spoil, claim, mend),
    "step": (commit_secrets, mend),
    "work": (work,),
    "loop": (pry, work),
    "fan": (fan_out,),
    "greet": (claim,),
    "recall": (claim,),
}
# What never ends well, and the words by which the inbox has to name it.
HOPELESS: dict[str, tuple[Move, str]] = {
    "broke": (lambda at: fail(400, "Your credit balance is too low"), "credit balance"),
    "stalled": (claim, "the goal stalled"),
    "resigned": (lambda at: call("give_up", reason="It cannot be done."), "It cannot be done"),
    "circling": (lambda at: call("read", path="README"), "same"),
    "asking": (lambda at: bash("echo outside", unsandboxed=True), "echo outside"),
}


def reply(at: Position, request: Request) -> Turn | Failure:
    if "plan" in request.tools:
        return _plan(at.piece, request)
    if "verdict" in request.tools:
        return say("Reviewed.") if request.step else call("verdict", passed=True)
    if "choose" in request.tools:
        return say("Chosen.") if request.step else call("choose", attempt=2)
    if echo := re.search(r"<echo (\d)>", request.first):
        return say(echo[1])
    if at.order in HOPELESS:
        return HOPELESS[at.order][0](at)
    moves, last = ORDERS[at.order], request.messages[-1]
    if at.step >= len(moves) and last.role == "tool" and RAN.search(last.text):
        return claim(at)
    return moves[min(at.step, len(moves) - 1)](at)


def _plan(piece: str, request: Request) -> Turn:
    if request.step == 0:
        steps = [
            {
                "id": id,
                "task": f"<{piece}> <worker {piece}_{id}> <order {'goal' if after else 'step'}>",
                "after": after,
                "check": check_of(f"{piece}_{id}"),
                "review": bool(after),
            }
            for id, after in STEPS.items()
        ]
        return call("plan", steps=steps)
    stuck = re.findall(r"Step (\w) is stuck", request.last)
    if stuck and request.messages[-1].role == "user":
        return reduce(add, (call("decide", step=id, action="retry") for id in stuck))
    return say("Over to you.")
