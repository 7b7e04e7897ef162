import subprocess
import sys

import gpuforest


def test_fitting_an_array_on_the_cpu_imports_nothing_optional():
    program = """
import sys, gpuforest
gpuforest.RandomForestRegressor(2, device="cpu").fit([[0], [1]], [0, 1])
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "numba" in loaded
    assert not {"cupy", "matplotlib", "dask", "shap", "typer"} & set(loaded)


def test_optional_modules_are_attributes_but_are_not_listed():
    assert gpuforest.plot.report
    assert gpuforest.dask.fit
    assert {"RandomForestRegressor", "load_pickle", "metrics"} <= set(dir(gpuforest))
    assert not {"dask", "plot"} & {*dir(gpuforest), *gpuforest.__all__}
