"""The emulator detects the faults that the other tests rely on it to detect."""

import subprocess
import sys

import pytest

from tests.emulator import compiler
from tests.emulator.plugin import skip_or_fail

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("variant", "fault", "symptom"),
    [
        *[(variant, "none", None) for variant in compiler.VARIANTS],
        ("plain", "dropped barrier", "wrong result"),
        ("plain", "dropped warp barrier", "wrong result"),
        ("plain", "dirty shared memory", "wrong result"),
        ("plain", "barrier in a branch", "threads diverged"),
        ("plain", "shuffle in a branch", "threads diverged"),
        ("address", "global overrun", "heap-buffer-overflow"),
        ("address", "shared overrun", "global-buffer-overflow|out of bounds|insufficient space"),
        ("address", "dynamic shared overrun", "heap-buffer-overflow"),
        ("thread", "missing atomic", "data race"),
        ("thread", "dropped warp barrier", "data race"),
    ],
)
def test_injected_fault_is_detected(variant, fault, symptom, pytestconfig):
    if reason := compiler.get_skip_reason(variant):
        skip_or_fail(reason)
    script = "import runpy, sys; sys.modules['cupy'] = None; runpy.run_module(sys.argv.pop(1), None, '__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, "tests.emulator.faults", fault],  # The API checks would only slow the start.
        env=compiler.make_environment(variant),
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    if symptom is None:
        assert done.returncode == 0, done.stderr
    else:
        assert done.returncode != 0
        assert any(phrase in done.stderr for phrase in symptom.split("|")), done.stderr
