"""The statistics behind the error bars, as array code for both NumPy and CuPy."""
