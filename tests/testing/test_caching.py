"""Cached tokens follow from the prefix that a request shares with earlier ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.testing.wire import MARK, chat, gemini, messages, responses, send, text, user
from treadle.testing import Request, say
from treadle.testing.blocks import chain, listed
from treadle.testing.caching import PromptCache

LONG = "word " * 4000


@pytest.fixture
def usage(model):
    model.respond(lambda request: say("so"))

    def usage(request, headers=None):
        assert send(model, request, headers)[0] == 200
        return model.requests[-1].outcome.usage

    return usage


def marked(words):
    return text(words, **MARK)


def test_anthropic_reads_what_an_earlier_mark_wrote_and_writes_the_rest(usage):
    first = usage(messages(user(marked(LONG))))
    second = usage(messages(user(LONG, marked(LONG))))
    assert (first.cached_tokens, first.cache_write_tokens) == (0, first.input_tokens)
    assert second.cached_tokens == first.input_tokens
    assert second.cache_write_tokens == second.input_tokens - first.input_tokens


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (messages(user(LONG)), messages(user(marked(LONG)))),
        (messages(user(marked(LONG))), messages(user(LONG))),
        (messages(user(LONG, marked("a"))), messages(user(LONG, marked("b")))),
        (messages(user(marked("short"))), messages(user(marked("short")))),
        (messages(user(marked(LONG))), messages(user(marked(LONG)), model="claude-opus-5-5")),
        (messages(user(marked(LONG))), messages(user(marked(LONG)), system="new")),
        (chat(user(LONG), model="~anthropic/claude-sonnet-latest"),) * 2,
        (responses(user(LONG), prompt_cache_key="a"), responses(user(LONG), prompt_cache_key="b")),
        (responses(user(LONG, "a")), responses(user(LONG, "b"))),
        (chat(user(LONG[:3000])),) * 2,
        (chat(user(LONG), model="grok-4.7"),) * 2,
        (gemini({"parts": [{"text": LONG[:15_000]}]}),) * 2,
    ],
)
def test_a_miss(usage, first, second):
    usage(first)
    assert usage(second).cached_tokens == 0


@pytest.mark.parametrize(("blocks", "hit"), [(19, True), (20, False)])
def test_anthropic_looks_only_so_far_back_from_a_mark(usage, blocks, hit):
    usage(messages(user(LONG), **MARK))
    assert bool(usage(messages(user(LONG, *"x" * blocks), **MARK)).cached_tokens) == hit


def test_a_new_tool_choice_keeps_only_the_system_prompt_cached(usage):
    fields = {"system": [marked(LONG)], **MARK}
    usage(messages(user(LONG), **fields))
    second = usage(messages(user(LONG), tool_choice={"type": "none"}, **fields))
    assert second.cached_tokens == pytest.approx(second.input_tokens / 2, abs=5)


def test_openai_reads_an_earlier_prompt_whole(usage):
    first = usage(responses(user(LONG)))
    second = usage(responses(user(LONG), user(LONG)))
    assert second.cached_tokens == first.cache_write_tokens == first.input_tokens


@pytest.mark.parametrize("name", ["scripted", "grok-4.7"])
def test_the_others_read_any_common_prefix_in_steps_and_write_for_free(usage, name):
    key = {"x-grok-conv-id": "a"}
    usage(chat(user(LONG, "a"), model=name), key)
    second = usage(chat(user(LONG, "b"), model=name), key)
    assert (second.cached_tokens, second.cache_write_tokens) == (39 * 128, 0)


@given(
    st.sampled_from(["claude-sonnet-5-5", "gpt-6.2-sol", "scripted"]),
    st.lists(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), min_size=1, max_size=5)),
)
def test_no_more_is_read_than_the_longest_common_prefix(name, prompts):
    cache, seen = PromptCache(), set()
    for prompt in prompts:
        parts = [marked(letter) if mark else text(letter) for letter, mark in prompt]
        blocks = list(chain(listed("", "user", parts)))
        request = Request("chat", "", {}, {"model": name}, "", [], [], blocks)
        read, written = cache.use(request, tokens=2000 * len(blocks))
        prefixes = {"".join(letter for letter, _ in prompt[: n + 1]) for n in range(len(prompt))}
        assert read <= 2000 * len(prefixes & seen)
        assert written >= 0 and read + written <= 2000 * len(blocks)
        seen |= prefixes
