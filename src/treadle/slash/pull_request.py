"""/pr."""

from treadle.client.pull_request import pull_request
from treadle.pull_requests.publish import Request
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.table import one_of
from treadle.transcript import markdown as md
from treadle.work.merging.request import Audience


async def pr(context: CommandContext, arguments: str) -> SlashResult:
    words = {one_of(word.lstrip("-"), ["draft", "follow", "force"]) for word in arguments.split()}
    session = await context.handle()
    work = await session.work()
    doing = f"update {work.pull_request}" if work.pull_request else "open a pull request"
    question = f"Push {work.branch} and {doing}? The work {work.stands}."
    if work.branch and not await context.confirm(question, ""):
        return SlashResult("Nothing was pushed.")
    request = Request(draft="draft" in words, force="force" in words, expect=work.version)
    follow, audience = "follow" in words, Audience(context.caller.attended)
    done = await pull_request(context.runtime, session.id, request, follow=follow, to=audience)
    said = str(done)
    heading = f"{md.text(said[0].upper() + said[1:])}: {md.code(done.url)}"
    return SlashResult(md.joined(heading, *map(md.text, done.notices)))
