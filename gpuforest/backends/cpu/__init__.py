"""The CPU backend: NumPy arrays, and Numba kernels that run on a thread pool."""
