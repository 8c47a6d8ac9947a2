from treadle.core.events import Noted
from treadle.testing import call

JUDGE = "Judge whether"


def verdict(passed, findings="notes.txt:1 says so"):
    return call("verdict", passed=passed, findings=findings)


async def notes(run, topic):
    """The values that a run noted under a topic."""
    events = [record.event async for record in run]
    return [e.value for e in events if isinstance(e, Noted) and e.topic == topic and e.value]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
