import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from treadle.core.content import Usage
from treadle.goals.terms import Terms
from treadle.pull_requests import Push
from treadle.pull_requests.description import MAX_BODY_BYTES, harmless, title_of, with_receipt
from treadle.pull_requests.feedback import end_of_log
from treadle.pull_requests.receipt import Activity, write_receipt
from treadle.work import Checked, CheckResult
from treadle.work.history import History

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *("@bob", "@org/team", "&#64;bob", "`", "``", "```", "~~~", "\\", "|", ":-", "---", "$$"),
    *("\n", "\n\n", "\r", " ", "    ", "\t", "- ", "> ", "1. ", "# ", "(", ")", "*", "x", "\n```"),
    *("<!--", "-->", "<details>", "![a](b)", "[a]: ", "<!-- treadle:receipt 0 -->", " `@a` "),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


def receipt(commands=(), verdicts=(), **terms):
    activity = Activity("s", None, 0, Usage(), ["m"], ["auto"], unconfined=list(commands))
    activity.approvals = [("allowed", command) for command in commands]
    terms = Terms(**{"until": (), "goal": "", "protect": (), "seconds": 1} | terms)
    history = History(terms, verdicts=list(verdicts))
    return write_receipt(activity, history, Push("c", "t", 1), "t", str)


@settings(max_examples=200)
@given(texts, texts)
def test_no_text_mentions_anybody_or_reaches_the_receipts_markup(summary, command):
    body = with_receipt(harmless(summary), receipt([command]))
    blocks = MARKDOWN.parse(body)
    inline = [child for block in blocks for child in block.children or ()]
    html = [block.content.split()[1] for block in blocks if block.type == "html_block"]
    assert html == ["treadle:receipt", "/treadle:receipt"]
    assert not {"html_inline", "image", "link_open"} & {child.type for child in inline}
    assert not any(re.search(r"(?<![a-z0-9])@\w", c.content) for c in inline if c.type == "text")
    assert with_receipt(body, "new") == with_receipt(harmless(summary), "new")


def test_an_ordinary_message_keeps_its_form():
    text = "Use `@cache` for *speed*:\n\n- one (`a<b`)\n- me@example.org\n\n```py\n@cache\n```"
    assert harmless(text) == text
    assert title_of("Thank @bob for `@cache`") == "Thank @\u200bbob for `@cache`"


def test_a_receipt_that_a_person_has_edited_stays():
    edited = with_receipt("Summary", "old").replace("old", "old, and I ran it too")
    body = with_receipt(with_receipt(edited, "second"), "third")
    assert body.startswith(edited) and "second" not in body and "third" in body
    assert with_receipt(edited, "old") == edited
    assert with_receipt("x" * MAX_BODY_BYTES, "new") is None


def test_the_longest_description_fits():
    long = [f"{number}{'🧵' * 500}" for number in range(100)]
    verdict = Checked(
        "t", False, tuple(CheckResult(each, False, each, "") for each in long), long[0]
    )
    text = receipt(long, [verdict], until=long, protect=long)
    assert with_receipt(harmless("```\n" + "🧵@" * 50_000), text)
    assert "and 88 more" in text


def test_a_pass_counts_only_for_its_own_tree_and_a_judge_only_for_what_it_saw():
    passed = (CheckResult("make", True, "exit status 0", ""),)
    for other in (Checked("other", True, passed), Checked("t", True, passed, merged_tree="other")):
        assert "**Unchecked**" in receipt(verdicts=[other], until=("make",))
    fresh = Checked("t", True, passed, fresh=True)
    assert "no judge has seen" in receipt(verdicts=[fresh], goal="It works")
    assert "a judge found" in receipt(verdicts=[Checked("t", True), fresh], goal="It works")


def test_a_log_from_windows_reads_as_any_other():
    log = "2027-01-01T00:00:00.1Z one\n\n2027-01-01T00:00:00.2Z ##[error]two\nCleaning up\n"
    assert (
        end_of_log("\ufeff" + log.replace("\n", "\r\n")) == end_of_log(log) == "one\n\n##[error]two"
    )
