import tempfile
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from treadle.jobs import folder as files
from treadle.jobs import output


@given(st.lists(st.binary(max_size=150), max_size=12), st.integers(0, 900), st.integers(1, 60))
def test_offsets_count_the_commands_bytes_whatever_is_left_out(pieces, offset, size):
    limits = {"MAX_KEPT_BYTES": 130, "HEAD_BYTES": 20, "TAIL_BYTES": 30}
    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(output, **limits):
        writer = output.Writer(folder, files.create(f"{folder}/output"))
        for piece in pieces:
            writer.write(piece)
        writer.close()
        whole = b"".join(pieces)

        start, data = output.read(folder, offset, size)
        assert start >= offset and data == whole[start : start + len(data)]
        assert bool(data) == (offset < len(whole))
        assert output.read(folder, 0, 20) == (0, whole[:20])
        assert output.read(folder, -30, 30) == (max(len(whole) - 30, 0), whole[-30:])


async def test_a_flood_keeps_its_head_and_tail_within_the_cap(start):
    job = await start("seq 3000000", key="flood")
    assert (await job.wait()).ok
    kept = job.output_path.read_bytes()
    assert len(kept) <= output.MAX_KEPT_BYTES
    assert kept.startswith(b"1\n2\n") and kept.endswith(b"\n3000000\n")
    assert job.tail(8) == ("3000000\n", 22_888_888, 22_888_896)

    # The line that marks the gap is plain output to any other job.
    copy = await start(f"cat '{job.output_path}'", key="copy")
    await copy.wait()
    assert copy.tail(8).end == len(kept)
