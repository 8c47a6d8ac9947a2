"""What 400 steps of 2,000 tokens cost on the default OpenAI model, beside the last release."""

from fractions import Fraction
from pathlib import Path

import genai_prices

from bench import billing
from bench.billing import ASKS_FOR_A_SUMMARY, STEP_TOKENS, SUMMARY
from bench.contestants import LAST_RELEASE, OPENAI_KEY, treadle_pythons
from bench.install import BenchError
from bench.place import Command, fresh_place
from bench.table import Row
from treadle.testing import Request, ScriptedModel, Turn, say
from treadle.testing.turns import TokenCounts

MODEL = billing.default_model("openai")
TOLERANCE = 0.02


async def measure(quick: bool) -> list[Row]:
    steps = 20 if quick else 400
    ours, theirs = [await _session(python, steps) for python in treadle_pythons()]
    name = f"Cost of {steps} steps of {STEP_TOKENS:,} tokens on {MODEL}"
    return [
        Row(name, "USD", _dollars(ours), (LAST_RELEASE, _dollars(theirs)), Fraction(1, 3)),
        Row("Its largest request", "tokens", _largest(ours), (LAST_RELEASE, _largest(theirs))),
    ]


async def _session(python: Path, steps: int) -> list[TokenCounts]:
    done = 0

    def reply(request: Request) -> Turn:
        nonlocal done
        if ASKS_FOR_A_SUMMARY in billing.unanswered(request):
            return SUMMARY
        done += 1
        return billing.read_file(done - 1) if done <= steps else say("Done.")

    with fresh_place() as place, ScriptedModel() as model:
        model.respond(reply)
        billing.write_files(place.work, steps)
        flags = ["--model", MODEL, "--base-url", model.url]
        words = [python, "-m", "treadle", "run", *flags, "Read every file in data."]
        await place.run(Command(words, env=OPENAI_KEY))
    bills = billing.bills(model)
    step = bills[2].input_tokens - bills[1].input_tokens
    if done != steps + 1 or model.refusals or abs(step / STEP_TOKENS - 1) > TOLERANCE:
        raise BenchError(f"{done} steps of {step} tokens, with the refusals {model.refusals}")
    return bills


def _dollars(bills: list[TokenCounts]) -> float:
    provider, model = MODEL.split("/")
    counts = (
        genai_prices.Usage(
            input_tokens=bill.input_tokens,
            cache_read_tokens=bill.cached_tokens,
            cache_write_tokens=bill.cache_write_tokens,
            output_tokens=bill.output_tokens,
        )
        for bill in bills
    )
    prices = (genai_prices.calc_price(each, model, provider_id=provider) for each in counts)
    return float(sum(price.total_price for price in prices))


def _largest(bills: list[TokenCounts]) -> int:
    return max(bill.input_tokens for bill in bills)
