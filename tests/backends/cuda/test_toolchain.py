"""The kernels under NVIDIA's compiler, and under the host's sanitizers."""

import subprocess
import sys

import pytest

from gpuforest.backends.cuda.signatures import Signatures
from gpuforest.backends.cuda.source import PROGRAMS, read_source
from tests.backends.cuda import resources
from tests.emulator import compiler
from tests.emulator.plugin import skip_or_fail

pytestmark = pytest.mark.cuda


def make_layout_assertions(signatures):
    """That the compiler gives each struct that the host handles the size that the host does."""
    names = {parameter.type for parameters in signatures.kernels.values() for parameter in parameters}
    names |= {member.type for name in names for member in signatures.structs.get(name, ())}
    return "".join(f"static_assert(sizeof({name}) == {signatures.get_dtype(name).itemsize});\n" for name in names)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("architecture", resources.ARCHITECTURES)
def test_every_kernel_compiles_without_spills(program, architecture):
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        skip_or_fail(f"NVRTC is not installed: {error}")
    signatures = Signatures(read_source(program))
    usages = resources.compile_program(architecture, read_source(program) + make_layout_assertions(signatures))
    assert {name: usage.local_bytes for name, usage in usages.items()} == dict.fromkeys(signatures.kernels, 0)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_comparisons_pass_under_a_sanitizer(sanitizer, pytestconfig):
    if reason := compiler.get_skip_reason(sanitizer):
        skip_or_fail(reason)
    files = [
        f"tests/backends/cuda/test_{name}.py"
        for name in ("forest", "prediction", "contributions", "neighbors", "boosting")
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xqs", "-p", "no:cacheprovider", *files],
        env=compiler.make_environment(sanitizer),
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
