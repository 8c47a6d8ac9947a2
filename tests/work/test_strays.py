import pytest

from treadle.work.strays import LARGE_BYTES, looks_stray

STRAY = "a.py.orig src/x.rej nohup.out debug_parser.py repro.js tmp/a test_output.txt a/b.log .env"
MEANT = "src/debug.py template.html tryton.py tests/fixtures/a.log .env.example README.md footer.js"


@pytest.mark.parametrize("path", [*STRAY.split(), *MEANT.split()])
def test_a_stray_file_is_known_by_its_name(path):
    assert looks_stray(path, 10) == (path in STRAY.split())


def test_a_large_file_is_pointed_out_unless_it_is_a_lock_file():
    assert looks_stray("data/dump.json", LARGE_BYTES + 1)
    assert not looks_stray("package-lock.json", LARGE_BYTES + 1)
