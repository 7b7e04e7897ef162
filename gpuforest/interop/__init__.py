"""Conversion of fitted models for other libraries."""
