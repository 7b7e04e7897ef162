"""Runs the same inputs on either backend."""

from dataclasses import replace

from numpy.testing import assert_array_equal

from gpuforest.utils.arrays import to_host
from gpuforest.utils.progress import ignore_progress


def grow_forest(backend, job, report_progress=ignore_progress):
    return backend.grow_forest(replace(job, X_binned=backend.asarray(job.X_binned)), report_progress)


def assert_same_arrays(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(to_host(actual_array), expected_array, strict=True)
