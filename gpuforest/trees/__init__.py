"""Fitted trees as flat host arrays."""
