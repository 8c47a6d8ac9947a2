"""A real repository and a scripted team."""

import subprocess

from treadle.testing import bash, call, say


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repository(folder):
    git(folder, "init", "-q", "-b", "main")
    (folder / "shared.txt").write_text("base\n")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")


def files(folder, branch="treadle/s"):
    names = git(folder, "ls-tree", "-r", "--name-only", branch).split()
    return {name: git(folder, "show", f"{branch}:{name}") for name in names}


def step(id, *after, **more):
    return {"id": id, "task": f"<do {id}>", "after": list(after), **more}


def plan(*steps):
    return call("plan", steps=list(steps))


class Team:
    """Tells the seats apart by their tools. Each reply depends only on its request."""

    def __init__(self, model):
        self.model = model
        self.steps = []
        # By a phrase in the planner's latest message, and by a worker's step.
        self.orders = {}
        self.work = {}
        self.report = "The report."
        self.review = lambda request: call("verdict", passed=True)
        model.respond(self._reply)

    def requests(self, seat):
        return [request for request in self.model.requests if seat_of(request) == seat]

    def briefings(self):
        history = self.requests("planner")[-1].messages
        return [message.text for message in history if message.role == "user"]

    def _reply(self, request):
        seat, told = seat_of(request), request.messages[-1].role == "user"
        if seat == "reviewer":
            return self.review(request)
        if seat != "planner":
            turns = self.work.get(seat, [bash(f"echo {seat} > {seat}.txt")])
            attempt = sum(message.role == "user" for message in request.messages)
            return turns[min(attempt, len(turns)) - 1] if told else say(f"I did {seat}.")
        if request.step == 0:
            return plan(*self.steps)
        if told and "closing report" in request.last:
            return say(self.report)
        orders = (turn for phrase, turn in self.orders.items() if told and phrase in request.last)
        return next(orders, say("Over to you."))


def seat_of(request):
    if "plan" in request.tools:
        return "planner"
    if "verdict" in request.tools:
        return "reviewer"
    return request.first.partition("<do ")[2].partition(">")[0]
