"""Grows boosted trees. All threads cooperate on one tree at a time."""
