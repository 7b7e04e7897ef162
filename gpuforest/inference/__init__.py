"""Moves tables to a backend, bins them, and traverses trees on them."""
