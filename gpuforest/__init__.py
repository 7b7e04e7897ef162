"""Tree ensembles with calibrated error bars, on CUDA or the CPU."""

import lazy_loader

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that the command line starts without
# importing scikit-learn.
__getattr__, _, _public_names = lazy_loader.attach_stub(__name__, __file__)

# These need optional dependencies, without which a tool that reads every listed name would fail.
__all__ = [name for name in _public_names if name not in ("dask", "plot")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
