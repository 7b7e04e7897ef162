"""Helpers that are independent of trees and tables."""
