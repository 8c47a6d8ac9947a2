"""The history is shortened before a provider would refuse it, or charge more for it."""

import pytest

from tests.pictures import opened, png
from tests.runtime.compaction.support import Worker, compactions, reads
from treadle.testing import call, say

GPT, CLAUDE = "openai/gpt-6.2-sol", "anthropic/claude-sonnet-5-5"


def billed(project, *sizes):
    turns = reads(project, len(sizes))
    return [turn.with_usage(size, 0) for turn, size in zip(turns, sizes, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "options", "compacted"),
    [
        (GPT, 210_000, {}, 0),
        (GPT, 220_000, {}, 1),
        (GPT, 300_000, {"context_window": 1_000_000}, 0),
        ("anthropic/claude-haiku-5-5", 81_000, {}, 1),
        (CLAUDE, 300_000, {}, 0),
    ],
)
async def test_a_price_step_calls_for_a_compaction(
    run, model, project, home, name, size, options, compacted
):
    Worker(model, *billed(project, 1, 1, 1, size))
    assert (await run(model=name, **options)).status == "completed"
    assert len(compactions(home)) == compacted


async def test_a_window_in_the_config_beats_the_price_step(run, model, project, home, configure):
    configure('providers.openai.models."gpt-6.2-sol".context_window = 900000')
    Worker(model, *billed(project, 1, 1, 1, 300_000))
    assert (await run(model=GPT)).status == "completed" and not compactions(home)


async def test_a_prompt_past_the_price_step_is_neither_cut_nor_compacted_at_each_step(
    run, model, project, home
):
    prompt = "word " * 90_000
    worker = Worker(model, *reads(project, 6, size=45_000))
    await run(prompt, model="anthropic/claude-haiku-5-5")
    assert prompt.strip() in worker.steps[-1].first
    assert 1 <= len(compactions(home)) <= 2


def widths(request):
    return [opened(data).width for message in request.messages for data in message.images]


async def test_the_oldest_images_go_before_there_are_too_many(run, model, project):
    for width in range(1, 11):
        (project / f"{width}.png").write_bytes(png(width))
    Worker(model, *(call("read", path=f"{width}.png") for width in range(1, 11)))
    assert (await run(model="mistral/mistral-medium-latest")).text == "done"
    assert widths(model.requests[8]) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert widths(model.requests[-1]) == [6, 7, 8, 9, 10]
    assert model.requests[-1].text.count("The image was left out") == 5


async def test_claude_takes_a_hundred_and_more_large_images(run, model, project):
    (project / "wide.png").write_bytes(png(9000, 5))
    batch = call("read", path="wide.png")
    for _ in range(59):
        batch += call("read", path="wide.png")
    model.script(batch, batch, say("done"))
    assert (await run(model=CLAUDE)).text == "done"
    assert widths(model.requests[-1]) == [2000] * 60 and not model.refusals


async def test_a_message_of_too_many_images_says_which_are_missing(run, model):
    model.script(say("done"))
    await run(model="mistral/mistral-medium-latest", images=[png(width) for width in range(1, 11)])
    assert widths(model.requests[0]) == [3, 4, 5, 6, 7, 8, 9, 10]
    assert "The first 2 of these images were left out" in model.requests[0].first
