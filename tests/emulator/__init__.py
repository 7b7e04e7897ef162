"""Runs the CUDA backend without a GPU: its kernels on fibers, and its array code on a strict NumPy."""
