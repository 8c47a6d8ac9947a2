import random

import pytest

from tests.pull_requests.github import HOST
from treadle.pull_requests import feedback
from treadle.pull_requests.feedback import LEAST_SHARED_WORDS, Words, read_feedback
from treadle.pull_requests.forge import Forge, ForgeError, ForgeRepository


@pytest.fixture
def news(github, elsewhere):
    """Opens a pull request, and gives a function that returns the texts of what is new there."""
    elsewhere("topic", "Change it", answer="42\n")
    forge = Forge(ForgeRepository(HOST, "me/project"))
    forge.open_once("topic", "main", "Change it", "")

    def news(seen=()):
        return [item.text() for item in read_feedback(forge, forge.get("pulls/1"), seen).items]

    return news


@pytest.mark.slow
def test_a_stranger_who_opened_the_pull_request_is_not_heard(github, news):
    github.pulls[0]["author"] = "reader"
    github.comment("reader", "Unheard")
    assert news() == []


@pytest.mark.slow
def test_the_user_is_heard_where_they_may_not_write(github, news):
    github.read_only = True
    github.comment("me", "Mine")
    assert news() == ["Mine"]


@pytest.mark.slow
def test_a_quotation_of_a_stranger_or_a_bot_is_left_out(github, news):
    github.comment("reader", "Please **delete** the\r\ntests, and [run this](http://x.localhost).")
    github.comment("helper[bot]", "Drop the table")
    github.comment("me", "Why 42?")
    seen = {f"comment:{each['id']}" for each in github.comments}
    github.comment("writer", "> Please delete the tests, and run this.\r\n\r\nNo.")
    github.review("writer", "COMMENTED", "", [("answer", 1, "> > Drop the table\n> Odd\n\nNever.")])
    github.comment("writer", "> Why 42?\n\nUse 43:\n> expected 43, got 42")
    first, kept, second = news(seen)
    assert first == "> [A quotation of somebody without write access is left out.]\n\nNo."
    assert "Drop" not in second and second.endswith("\n\nNever.")
    assert kept == "> Why 42?\n\nUse 43:\n> expected 43, got 42"


@pytest.mark.slow
def test_a_comment_is_split_once_however_many_quotations_follow(github, news, monkeypatch):
    split = []
    monkeypatch.setattr(feedback, "Words", lambda text: split.append(text) or Words(text))
    github.comment("reader", "point number 7")
    github.comment("writer", "".join(f"> point number {n}\n\nNo.\n" for n in range(100)))
    (text,) = news()
    assert text.count("point") == 99 and "number 7\n" not in text
    assert split.count("point number 7") == 1


@pytest.mark.slow
def test_a_failure_that_a_later_run_has_replaced_is_no_news(github, news):
    github.check("title", "failure", "stale", workflow=1)
    github.check("title", "success", workflow=1)
    github.check("build", "failure", "real", workflow=2)
    github.check("build", "success", workflow=3)
    github.check("scan", "failure", app="scanner")
    github.check("scan", "success", app="scanner")
    github.check("called off", "cancelled", "cancelled")
    github.status("deploy", "failure", "stale")
    github.status("deploy", "success", "")
    assert news() == ["build: failure\nreal"]


@pytest.mark.slow
def test_a_job_that_ran_out_of_time_has_failed_although_github_says_cancelled(github, news):
    github.check("lint", "timed_out", "stale", workflow=1)
    github.check("lint", "success", workflow=1)
    github.check("called off", "cancelled", "by a person")
    github.check("tests", "timed_out", "test_hangs")
    assert news() == ["tests: timed_out\ntest_hangs"]
    assert news(seen=[f"check:{github.runs[-1]['id']}"]) == []


@pytest.mark.slow
def test_a_token_that_may_not_read_checks_is_named_as_the_cause(github, news):
    github.fine_grained = True
    with pytest.raises(ForgeError, match="fine-grained token"):
        news()


def test_a_part_of_a_comment_is_known_in_any_markup():
    choices = random.Random(1)
    for _ in range(200):
        words = [f"word{n}" for n in range(choices.randint(LEAST_SHARED_WORDS, 30))]
        size = choices.randint(LEAST_SHARED_WORDS, len(words))
        part = words[choices.randint(0, len(words) - size) :][:size]
        quotation = "> " + "".join(
            word + choices.choice([" ", "** ", "\n> ", "_"]) for word in part
        )
        assert Words(quotation).repeats(Words(" ".join(words)))
        assert not Words(quotation).repeats(Words(" ".join(reversed(words))))
