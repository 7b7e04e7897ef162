import signal
import subprocess
import sys

import pytest

from gpuforest.utils.atomic import write_atomically


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_removes_the_temporary_file_and_keeps_the_target(tmp_path, name):
    (target := tmp_path / "out.csv").write_text("old")
    program = f"""
import signal, sys
from gpuforest.utils.atomic import write_atomically
signal.signal(signal.{name}, signal.SIG_DFL)
with write_atomically(sys.argv[1]) as temporary:
    temporary.write_text("new")
    signal.raise_signal(signal.{name})"""
    assert subprocess.run([sys.executable, "-c", program, target]).returncode == -getattr(signal, name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, lambda *_: None])
def test_signal_handler_is_unchanged_afterwards(tmp_path, handler):
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with write_atomically(tmp_path / "out.csv"):
            assert (signal.getsignal(signal.SIGTERM) is handler) == callable(handler)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous)
