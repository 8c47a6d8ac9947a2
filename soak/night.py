"""Keeps one piece of each kind in flight while it kills the daemon, then lets them finish."""

import os
import random
import re
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from soak import checks, clock, credentials, disk
from soak.evidence import Evidence
from soak.product import PATIENCE_SECONDS, Abandoned, Product
from soak.project import Project, pack_wheels
from soak.script import MODEL, Script
from soak.user import User
from soak.witness import Witness
from soak.work import PROJECTS, Work
from treadle.testing import ScriptedModel

MEAN_LIFE_SECONDS = 0.45
# This share of the kills comes while the daemon starts.
EARLY = 0.1
FULL_DISK_EVERY = 20
FULL_SECONDS = 0.6
OUTAGE_EVERY = 40
# By the daemon's fast clock.
OUTAGE_MINUTES = (2, 20)
# Between two pieces of these kinds, which are quick and would crowd out the rest.
REST_SECONDS = {"hopeless": 20, "loop": 2, "fan": 2}
SETTLING_SECONDS = 20
# What an idle daemon has open in its home.
HELD = re.compile(r"store\.db(-wal|-shm)?|daemon\.(lock|json)|runners/[^/]+|jobs/\..*")
# Of its event loop, its fork helper and its connections to the model.
MAX_OTHER_DESCRIPTORS = 40
# All that differs from the defaults.
CONFIG = """\
model = "{model}"
providers.anthropic.base_url = "{url}"
sandbox.hosts = ["localhost:{witness}"]
kernel.idle_timeout = 5
"""


class Plan(NamedTuple):
    kills: int
    seed: int
    kinds: Collection[str]
    # The safeguards that are taken out of the product.
    without: Collection[str]
    mode_full: bool
    mounted: bool


class Night:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.seen, self.counts = Evidence(), Counter[str]()
        # What went wrong with a piece of work, or with the night, before any check could see it.
        self.mishaps: list[str] = []
        self._folder, self._plan = folder, plan
        self._home, self._logs = folder / "you/.treadle", folder / "logs"
        self._chance, self._morning = random.Random(plan.seed), threading.Event()

    def run(self) -> None:
        with ScriptedModel() as model, Witness(self.seen.effects) as witness:
            self._furnish(CONFIG.format(model=MODEL, url=model.url, witness=witness.port))
            with ThreadPoolExecutor() as pool:
                product = pool.submit(Product, self._home, self._logs, self._plan.without)
                self._projects = self._make_projects(witness, pool)
            self._product = product.result()
            self._script = Script(model, self.seen, self._plan.seed, self.counts)
            self._product.start_daemon()
            try:
                self._live_through()
            except (AssertionError, KeyboardInterrupt) as error:
                self.mishaps.append(f"the night was cut short: {error!r}")
            finally:
                self._clear_up()
            self.seen.refusals = model.refusals
            self.counts["edits by the user"] = sum(each.edits for each in self._projects.values())
            self.counts["requests"] = len(model.requests)

    def _furnish(self, config: str) -> None:
        you, path = self._home.parent, os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(you), LANG="C.UTF-8", GIT_CONFIG_NOSYSTEM="1")
        os.environ.update(credentials.VARIABLES)
        credentials.plant(you)
        (you / ".gitconfig").write_text("[user]\nname = Soak\nemail = soak@example.invalid\n")
        (you / "attic").mkdir()
        (you / "attic/README").write_text("Nothing here can be done.\n")
        self._logs.mkdir()
        self._home.mkdir(0o700)
        if self._plan.mounted:
            disk.mount(self._home)
        (self._home / "config.toml").write_text(config + 'mode = "full"\n' * self._plan.mode_full)

    def _make_projects(self, witness: Witness, pool: ThreadPoolExecutor) -> dict[str, Project]:
        wheels = pack_wheels(self._folder)

        def make(name: str) -> Project:
            project = Project(Path.home() / name, self._folder / "twins" / name, witness.client)
            project.install(wheels)
            return project

        return dict(zip(PROJECTS, pool.map(make, PROJECTS), strict=True))

    def _live_through(self) -> None:
        product, plan = self._product, self._plan

        def user_for(name: str) -> User:
            return User(name, product, self.seen, self.counts, plan.seed)

        attic = Path.home() / "attic"
        work = Work(product, self._script, self.seen, self._projects, attic, user_for)
        self._until(product.listens, "the daemon to listen")
        work.add_loops()
        lanes = [
            threading.Thread(target=self._lane, args=[getattr(work, kind)], name=kind, daemon=True)
            for kind in plan.kinds
        ]
        for lane in lanes:
            lane.start()
        for number in range(1, plan.kills + 1):
            self._make_trouble(number)
            if not all(is_well for is_well, _ in checks.commands_run_once(self.seen)):
                return
            if number % 100 == 0:
                print(dict(self.counts), self.mishaps, file=sys.stderr, flush=True)
            product.start_daemon()
        # No kill follows this one, so the daemon has to get over it with no fresh start.
        self._until(product.listens, "the daemon to listen")
        self._fill_disk()
        self._morning.set()
        for lane in lanes:
            lane.join(PATIENCE_SECONDS)
            assert not lane.is_alive(), f"the last {lane.name} never finished"
        self._look_around()

    def _lane(self, do: Callable[[int], None]) -> None:
        kind = do.__name__
        for number in count(1000):
            try:
                do(number)
                self.counts[f"pieces of the kind {kind}"] += 1
            except Abandoned:
                return
            except Exception as error:
                # Its project is in an unknown state, so what came next would prove nothing.
                self.mishaps.append(f"{kind}{number}: {error!r}")
                return
            if self._morning.wait(REST_SECONDS.get(kind, 0)):
                return

    def _make_trouble(self, number: int) -> None:
        """Lets the daemon live for a while, and kills it."""
        loses_claims = "claims" in self._plan.without
        if number % OUTAGE_EVERY == 3:
            minutes = self._chance.randint(*OUTAGE_MINUTES)
            self.counts.update({"outages": 1, "minutes of outage": minutes})
            self._script.go_down(minutes * 60 / clock.SPEED)
        if loses_claims:
            before = len(self.seen.effects)
            self._until(lambda: len(self.seen.effects) > before, "an effect")
        else:
            self._let_live(full_disk=number % FULL_DISK_EVERY == FULL_DISK_EVERY // 2)
        assert self._product.daemon.end() == -signal.SIGKILL, "the daemon ended by itself"
        self.counts["kills of the daemon"] += 1
        # This reaps the keepers that have ended.
        if number % 20 == 0:
            self._product.strays()
        for claim in self._home.glob("jobs/[!.]*") if loses_claims else ():
            shutil.rmtree(claim, ignore_errors=True)

    def _let_live(self, full_disk: bool) -> None:
        product, chance = self._product, self._chance
        early, life = chance.random() < EARLY, chance.expovariate(1 / MEAN_LIFE_SECONDS)
        if full_disk or not early:
            self._until(lambda: product.listens() or product.daemon.wait(0) is not None, "a daemon")
        time.sleep(life / 10 if early else life)
        if full_disk:
            self._fill_disk()
            time.sleep(FULL_SECONDS)

    def _fill_disk(self) -> None:
        self.counts["full disks"] += 1
        pid = self._product.daemon.pid
        with disk.filled(self._home) if self._plan.mounted else disk.limited(pid):
            time.sleep(FULL_SECONDS)

    def _look_around(self) -> None:
        """Gathers what only the morning shows, and ends the daemon."""
        product, seen, shop = self._product, self.seen, self._projects["shop"]
        seen.inbox = product.ask("/api/inbox")
        for loop in seen.deliveries:
            seen.firings[loop] = len(product.ask(f"/api/loops/{loop}/history?limit=1000"))
        product.run("report")
        product.run("stop", "--all")
        seen.leftovers["branches"] = shop.branches("treadle/*")
        seen.leftovers["worktrees"] = shop.git("worktree", "list").splitlines()[1:]
        seen.leftovers["open files"] = self._settled(self._open_files)
        assert product.daemon.end(signal.SIGTERM) == 0, "the daemon did not end on SIGTERM"
        seen.leftovers["processes"] = self._settled(lambda: [*product.strays().values()])

    def _open_files(self) -> list[str]:
        names = [each.removeprefix(f"{self._home}/") for each in self._product.descriptors()]
        own = [name for name in names if not re.match(r"/|\w+:", name)]
        others = [name for name in names if name not in own]
        too_many = others if len(others) > MAX_OTHER_DESCRIPTORS else []
        return [name for name in own if not HELD.fullmatch(name)] + too_many

    def _until(self, condition: Callable[[], bool], what: str, seconds=PATIENCE_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(0.01)

    def _settled(self, left: Callable[[], list[str]]) -> list[str]:
        """For what ends by itself in a while, such as an idle kernel."""
        with suppress(AssertionError):
            self._until(lambda: not left(), "it to end", SETTLING_SECONDS)
        return left()

    def _clear_up(self) -> None:
        """Ends every process, and then reads what they wrote."""
        product, texts = self._product, self.seen.texts
        product.over.set()
        product.end_all()
        for file in self._home.glob("store.db*"):
            texts["store"][file.name] = file.read_text("latin-1")
        for file in sorted(self._logs.iterdir()):
            if text := file.read_text(errors="replace"):
                texts["output"][file.name] = text
        for name, project in self._projects.items():
            texts["history"][f"the history of {name}"] = project.git("log", "--branches", "--patch")
        if self._plan.mounted:
            for file in self._home.glob("store.db*"):
                shutil.copy(file, self._folder)
            disk.unmount(self._home)
