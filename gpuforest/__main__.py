"""`python -m gpuforest`."""

from gpuforest.cli import app

app(prog_name="gpuforest")
