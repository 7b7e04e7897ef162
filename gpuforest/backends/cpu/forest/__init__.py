"""Grows random forests. Each tree is grown by a single thread."""
