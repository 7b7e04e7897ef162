"""The `gpuforest` command."""

from gpuforest.cli.commands import app

__all__ = ["app"]
