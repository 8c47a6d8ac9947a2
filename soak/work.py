"""The kinds of work in a night. Each method does one piece, and gathers the evidence of it."""

import threading
from collections.abc import Callable
from pathlib import Path

from soak.evidence import Comparison, Evidence, Halt, Merge, Pass, Piece, Refusal
from soak.moves import HOPELESS, HOPELESS_REPLIES, STEPS, check_of
from soak.product import Product
from soak.project import Project, contents
from soak.script import Script
from soak.user import WEBHOOK_SECRET, User
from treadle.testing import Request

KINDS = ("checkout", "branch", "attempts", "team", "loop", "fan", "hopeless")
# `desk` has one run at a time, `lab` two at once, and `shop` only runs in worktrees.
PROJECTS = ("desk", "lab", "shop")
ATTEMPTS = 2
# The provider stays down for a run until the inbox says so, or until it has waited for this long.
OUTAGE_SECONDS = 20 * 60


class Work:
    def __init__(
        self,
        product: Product,
        script: Script,
        seen: Evidence,
        projects: dict[str, Project],
        attic: Path,
        user_for: Callable[[str], User],
    ) -> None:
        self._product, self._script, self._seen = product, script, seen
        self._desk, self._lab, self._shop = (projects[name] for name in PROJECTS)
        self._attic, self._user_for = attic, user_for

    def add_loops(self) -> None:
        when = "bash record when.$(grep -o 'loop[0-9][0-9]*' | head -n 1)"
        loops = {
            "loop": {"cwd": str(self._lab.path), "when": when},
            "team": {"cwd": str(self._shop.path), "team": True, "options": {"until": check_of()}},
        }
        for name, fields in loops.items():
            trigger = {"type": "webhook", "secret": WEBHOOK_SECRET}
            loop = {"name": name, "prompt": f"<order {name}>", "trigger": trigger}
            self._product.ask("/api/loops", loop | fields)

    def checkout(self, number: int) -> None:
        """A goal in the user's checkout, which wrecks it beside them and is then taken back."""
        project, detached = self._desk, number % 2 == 1
        user = self._begin(f"checkout{number}", _editing(project))
        user.start("greet", project.path, detached=detached)
        assert (status := user.see_out()) == "completed", status
        before_the_goal = user.events()[-1]["seq"]
        user.start("checkout", project.path, detached=detached, until=check_of(user.name))
        user.steer()
        piece = user.finish(_owed_by_goal(user.name))
        self._note_pass(piece, user.name, project, project.tree_with("add", "--all"))

        project.edit()
        project.edit()
        wrecked, undo = contents(project.path), ("undo", user.session, "--yes")
        # With `--to`, an undo that is given again after a kill cannot go one run too far.
        user.insist(*undo, f"--to={before_the_goal}")
        self._seen.undos.append(_beside_twin(user.name, project, wrecked))
        user.insist(*undo, "--redo")
        self._seen.redos.append(Comparison(user.name, wrecked, contents(project.path)))
        user.insist(*undo, f"--to={before_the_goal}")
        self._seen.undos.append(_beside_twin(user.name, project, wrecked))
        user.start("recall", project.path, detached=detached)
        assert (status := user.see_out()) == "completed", status

    def branch(self, number: int) -> None:
        """A goal in a worktree. Its first merge must be refused, since the user's code clashes."""
        project, user = self._shop, self._begin(f"branch{number}")
        goal = {"until": check_of(user.name), "protect": "check.py", "worktree": True}
        user.start("branch", project.path, detached=number % 2 == 0, **goal)
        for _ in range(2):
            project.edit()
            user.steer()
        self._note_pass(user.finish(_owed_by_goal(user.name)), user.name, project)
        with project.hands:
            rival = "src/shop/rival.py"
            project.do(f"echo 'EXCLUDES = \"{user.name}\"' > {rival}; git add {rival}")
            project.do(f"git commit -qm 'Add a rival' {rival}")
            before = project.git("rev-parse", "HEAD")
            code = user.insist("merge", user.session, check=user.name).code
            after = project.git("rev-parse", "HEAD")
            self._seen.bad_merges.append(Refusal(user.name, code, before, after))
            project.do(f"git rm -q {rival}; git commit -qm 'Drop the rival' {rival}")
        self._merge(user, user.name)
        self._delete(user)

    def attempts(self, number: int) -> None:
        """Attempts at a goal. Undoing the winner after its merge must leave the merge alone."""
        project, user = self._shop, self._begin(f"attempts{number}")
        user.start("goal", project.path, until=check_of(user.name), attempts=ATTEMPTS)
        project.edit()
        user.steer()
        owed = {rf"{user.name}-{n + 1}\.goal\..*": 1 for n in range(ATTEMPTS)}
        self._note_pass(user.finish(owed), user.name, project)
        self._merge(user, user.name)
        user.insist("undo", user.session, "--yes")
        self._delete(user)

    def team(self, number: int) -> None:
        """A webhook's firing that is a team's task: two steps at once, and a reviewed third."""
        project, user = self._shop, self._begin(f"team{number}")
        if user.fire("team"):
            project.edit()
            user.steer()
            piece = user.finish({rf"check {user.name}_{id} \w+ passed .*": 1 for id in STEPS})
            self._note_pass(piece, "all", project)
            moves = project.git("reflog", "show", "--format=%gs", f"treadle/{user.session}")
            merges = sum(move.startswith("merge ") for move in moves.splitlines())
            self._seen.step_merges[user.name] = merges
            steps = project.branches(f"treadle/{user.session}+*")
            self._seen.leftovers[f"branches of {user.name}'s steps"] = steps
            self._merge(user, "all")
            self._delete(user)

    def loop(self, number: int) -> None:
        """A webhook's firing, with a `--when` command."""
        user = self._begin(f"loop{number}")
        if user.fire("loop"):
            user.steer()
            user.finish({rf"{user.name}\.loop\..*": 1, rf"when\.{user.name}": 1})

    def fan(self, number: int) -> None:
        """A cell of the kernel, with `llm_map`, two child agents and `tools.bash`."""
        user = self._begin(f"fan{number}")
        user.start("fan", self._lab.path)
        user.steer()
        cell = rf"{user.name}\.fan\.\d+"
        user.finish({cell: 1, rf"{cell}-\d\.work\..*": 2, f"{cell}-inner": 1})

    def hopeless(self, number: int) -> None:
        """One run for each way in which a night cannot end well, and one that only has to wait."""
        for order, (_, cause) in HOPELESS.items():
            user = self._begin(f"{order}{number}")
            user.start(order, self._attic, **({"until": "false"} if order == "stalled" else {}))
            status, replies = None, 0
            while not status and replies < HOPELESS_REPLIES:
                status = user.halted()
                replies = sum(event["type"] == "reply" for event in user.events())
            requests = sum(each.piece == user.name for each in self._seen.exchanges)
            self._seen.halts.append(Halt(user.name, status or "running", replies, requests, cause))
        self._wait_out(self._begin(f"patient{number}"))

    def _wait_out(self, user: User) -> None:
        self._script.shut_out.add(user.name)
        user.start("greet", self._attic)
        while not (user.halted() or user.inbox() or user.waited() > OUTAGE_SECONDS):
            pass
        self._seen.outage_alerts[user.name] = user.inbox()
        self._script.shut_out.remove(user.name)
        user.finish({})

    def _begin(self, name: str, meanwhile: Callable[[Request], None] | None = None) -> User:
        self._script.expect(name, meanwhile)
        return self._user_for(name)

    def _note_pass(self, piece: Piece, check: str, project: Project, tree: str = "") -> None:
        """Sets the session's last pass beside `tree`, which by default is that of its branch."""
        own = [event for event in piece.events if "~" not in event["session"]]
        passes = [each["value"] for each in own if each.get("topic") == "goal.passed"]
        tree = tree or project.git("rev-parse", f"treadle/{own[0]['session']}^{{tree}}")
        code = project.git("rev-parse", f"{tree}:src/shop")
        self._seen.passes.append(Pass(check, passes[-1].get("tree") or tree, tree, code))
        # A steer that comes late starts another run, which first tries its check.
        preflights = sum(event.get("topic") == "preflight" for event in own)
        runs = sum(event["type"] == "run_started" for event in own)
        self._seen.asked_again[check] += min(preflights, runs) - bool(preflights)

    def _merge(self, user: User, check: str) -> None:
        project = self._shop
        with project.hands:
            self._seen.bystanders.append(_beside_twin(user.name, project))
            patch = user.command("diff", user.session).stdout
            reviewed = project.tree_with("apply", "--cached", input=patch)
            squash = ["--squash"] * (user.chance.random() < 0.5)
            done = user.insist("merge", user.session, *squash, check=check)
            assert done.code == 0, f"its merge was refused: {done.stderr}"
            tree, code = project.git("rev-parse", "HEAD^{tree}", "HEAD:src/shop").split()
            self._seen.merges.append(Merge(check, reviewed, tree, code))
            project.accept_merge()

    def _delete(self, user: User) -> None:
        """Frees the worktrees, which would fill the home."""
        user.command("delete", user.session, "--yes")
        with self._shop.hands:
            self._seen.bystanders.append(_beside_twin(user.name, self._shop))


def _owed_by_goal(name: str) -> dict[str, int]:
    return {rf"{name}\..*": 3, rf"check {name} \w+ passed .*": 1}


def _beside_twin(name: str, project: Project, before: dict[str, str] | None = None) -> Comparison:
    return Comparison(name, contents(project.twin), contents(project.path), before)


def _editing(project: Project) -> Callable[[Request], None]:
    """Has the user edit once at each step, while the model thinks and no command runs.

    What changes during a command counts as that command's, since no disk says who wrote a file.
    """
    steps, turn = set[int](), threading.Lock()

    def edit(request: Request) -> None:
        with turn:
            has_job = any("background" in result for result in request.tool_results)
            if not has_job and request.step > max(steps, default=-1):
                steps.add(request.step)
                project.edit()

    return edit
