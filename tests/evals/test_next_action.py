"""Drives the decision through whole evaluations, with proofs and runs that end in any order."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.evals import next_action as na
from treadle.evals import result_notes
from treadle.evals.placements import MAX_TRIES, Mishap
from treadle.evals.plan import TASK, EvalPlan, Source, Variant
from treadle.evals.proofs import TaskProof
from treadle.evals.results import EvalRun
from treadle.evals.task import EvalTask

SETTINGS = RunSettings("/project", "model")


class Evaluation:
    def __init__(self, fitness, wanted, variants=1, repeats=1, parallel=1):
        self.plan = EvalPlan(
            source=Source("commits", wanted),
            proof=SETTINGS,
            variants=tuple(Variant(str(number), SETTINGS) for number in range(variants)),
            repeats=repeats,
            parallel=parallel,
        )
        self.fitness, self.progress, self.begun = fitness, na.Progress(), []

    def commit(self, *events):
        for event in events:
            self.progress.apply(ev.Record("e", self.progress.seq + 1, 0.0, event))

    def play(self, pick=lambda busy: busy[0], outcome=lambda slot: "passed"):
        busy = []
        while (move := na.next_action(self.plan, self.progress, busy)) != na.Finish():
            match move:
                case na.TakeCandidate() if len(self.progress.candidates) == len(self.fitness):
                    self.commit(na.SOURCE_SPENT.event(True))
                case na.TakeCandidate():
                    number = len(self.progress.candidates) + 1
                    self.commit(TASK.about(str(number)).event(self._task(number)))
                case na.EndSearch():
                    self.commit(na.SEARCHED.event(True))
                case na.Prove(number):
                    busy.append(str(number))
                case na.BeginRun(slot):
                    busy.append(str(slot))
                    self.begun.append(slot)
                case na.Wait():
                    busy.remove(ended := pick(busy))
                    self._end(ended, outcome)
            assert len(busy) <= self.plan.parallel

    def _task(self, number):
        return EvalTask(id=str(number), prompt="Do it", repository="/project", base="HEAD")

    def _end(self, name, outcome):
        if name.isdigit():
            is_fit = self.fitness[int(name) - 1]
            proof = TaskProof("proven" if is_fit else "unfit", check_passed=is_fit)
            self.commit(*result_notes.of_proof(self.progress, int(name), self._task(name), proof))
        else:
            slot = na.Slot.parse(name)
            run = EvalRun(task="", variant="", repeat=1, session="", outcome=outcome(slot))
            self.commit(*result_notes.of_run(self.plan, self.progress, slot, run))


@settings(max_examples=40)
@given(
    st.lists(st.booleans(), max_size=na.HOPELESS_PROOFS),
    st.tuples(*[st.integers(1, 4)] * 4),
    st.randoms(use_true_random=False),
)
def test_the_first_fit_tasks_are_each_run_once_in_a_fair_order(fitness, shape, random):
    wanted, variants, repeats, _ = shape
    evaluation = Evaluation(fitness, *shape)
    evaluation.play(random.choice)

    tasks, begun = [n for n, is_fit in enumerate(fitness, 1) if is_fit][:wanted], evaluation.begun
    assert sorted(evaluation.progress.accepted) == tasks
    assert len(set(begun)) == len(begun) == len(tasks) * variants * repeats
    for cut in range(0, len(begun), variants):
        assert set(Counter((it.task, it.repeat) for it in begun[:cut]).values()) <= {variants}
    assert [slot.repeat for slot in begun] == sorted(slot.repeat for slot in begun)


def test_a_search_is_bounded_and_gives_up_early_only_if_nothing_ever_passed():
    hopeless, sparse = Evaluation([False] * 99, 2), Evaluation([True, *[False] * 99], 2)
    hopeless.play()
    sparse.play()
    assert hopeless.progress.tried == na.HOPELESS_PROOFS
    assert (sparse.progress.tried, len(sparse.begun)) == (na.most_tries(2), 1)


def test_errors_in_a_row_halt_it_and_a_resume_makes_those_runs_last():
    evaluation = Evaluation([True] * 5, 5)
    evaluation.play(outcome=lambda slot: "failed" if slot.task == 1 else "error")
    assert "3 runs" in result_notes.fault_of(evaluation.progress)

    evaluation.commit(ev.RunStarted(SETTINGS, continues=True))
    evaluation.play()
    assert [slot.task for slot in evaluation.begun] == [1, 2, 3, 4, 5, 2, 3, 4]
    assert result_notes.fault_of(evaluation.progress) == ""


def test_a_run_that_workers_keep_failing_is_tried_a_few_times_and_halts_no_other():
    evaluation, lost = Evaluation([True, True], 2), Mishap("lost", may_pass=True)
    plan, progress, tries = evaluation.plan, evaluation.progress, Counter()
    for number in (1, 2):
        task = evaluation._task(number)
        evaluation.commit(*result_notes.of_proof(progress, number, task, TaskProof("proven")))
    evaluation.commit(na.SEARCHED.event(True))

    while (move := na.next_action(plan, progress, ())) != na.Finish():
        tries[move.slot] += 1
        run = EvalRun(task="t", variant="0", repeat=1, session="s", outcome="error")
        run = replace(run, reason=lost.after(tries[move.slot]))
        evaluation.commit(*result_notes.of_run(plan, progress, move.slot, run))

    assert (list(tries.values()), progress.halted) == ([MAX_TRIES] * 2, "")


def test_a_proof_that_workers_cannot_make_waits_for_a_resume():
    evaluation = Evaluation([True], 1)
    plan, progress = evaluation.plan, evaluation.progress
    evaluation.commit(TASK.about("1").event(evaluation._task(1)), na.HALTED.event("no sandbox"))

    assert na.next_action(plan, progress, ()) == na.Finish()
    evaluation.commit(ev.RunStarted(SETTINGS, continues=True))
    assert na.next_action(plan, progress, ()) == na.Prove(1)
