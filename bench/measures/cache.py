"""The share of input that is read from the cache, in a session of mixed flows on Claude."""

import json
import re

from bench import billing
from bench.billing import ASKS_FOR_A_SUMMARY, SUMMARY
from bench.contestants import treadle_program
from bench.install import BenchError
from bench.place import Command, fresh_place
from bench.table import Row
from treadle.testing import Request, ScriptedModel, Turn, bash, call, say

MODEL = billing.default_model("anthropic")
TASKS = 12
WAIT_FOR_THE_USER = "touch waiting; while [ -e waiting ]; do sleep 0.02; done"


class Worker:
    """Reads some files for each task, and halfway does what the task's last word says."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.reads = 0
        self.to_do: list[Turn] = []

    def __call__(self, request: Request) -> Turn:
        asked = billing.unanswered(request)
        if ASKS_FOR_A_SUMMARY in asked:
            return SUMMARY
        if "A side question" in asked:
            return say("So far, so good.")
        if "A lesson" in asked:
            return say(json.dumps({"text": "- The files in data hold only numbers."}))
        if task := re.search(r"Next task: (\w+)", asked):
            self._begin(task[1])
        return self.to_do.pop(0) if self.to_do else say("Done.")

    def _begin(self, kind: str) -> None:
        self.to_do = [billing.read_file(self.reads + step) for step in range(self.steps)]
        self.reads += self.steps
        halfway = {"wait": bash(WAIT_FOR_THE_USER), "plan": call("submit_plan", plan="Read on.")}
        if kind in halfway:
            self.to_do.insert(self.steps // 2, halfway[kind])


async def measure(quick: bool) -> list[Row]:
    steps = 2 if quick else 10
    model = await _session(steps)
    name = f"Input read from the cache in a session of mixed flows on {MODEL}"
    return [
        Row(name, "%", _share(model), at_least=95),
        Row("Requests refused in it", "", len(model.refused)),
    ]


async def _session(steps: int) -> ScriptedModel:
    with fresh_place() as place, ScriptedModel() as model:
        model.respond(worker := Worker(steps))
        billing.write_files(place.work, TASKS * steps)
        words = treadle_program("treadle_flows.py", model.url, MODEL).words
        await place.run(Command(words, env={"ANTHROPIC_API_KEY": "dummy"}))
    if worker.reads != TASKS * steps or worker.to_do:
        raise BenchError(f"{worker.reads - len(worker.to_do)} of {TASKS * steps} files were read")
    return model


def _share(model: ScriptedModel) -> float:
    bills = billing.bills(model)
    return 100 * sum(it.cached_tokens for it in bills) / sum(it.input_tokens for it in bills)
