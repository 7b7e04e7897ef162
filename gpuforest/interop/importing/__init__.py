"""Converts models from other libraries. Treelite parses their trees, so this package requires the `treelite` extra."""
