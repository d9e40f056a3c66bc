import os
from pathlib import Path

import pytest

from opproof.harness.core.files import require_writable, write_atomically


def test_a_link_is_written_through():
    Path("real").write_text("old")
    Path("link").symlink_to("real")
    write_atomically(Path("link"), b"new")
    assert Path("link").is_symlink()
    assert Path("real").read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    require_writable(Path("pipe"))
    write_atomically(Path("pipe"), b"report")
    assert os.read(reader, 100) == b"report"
    assert Path("pipe").is_fifo()
    os.close(reader)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else():
    Path("report").write_text("old")
    with pytest.raises(TypeError):
        write_atomically(Path("report"), "not bytes")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("report", "old")]
