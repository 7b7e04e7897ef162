"""Caches values derived from a fitted model outside the model, so that they are neither pickled nor saved."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


def cache_weakly(function: Callable[..., Value]) -> Callable[..., Value]:
    """Cache results for the lifetime of the first argument. A result must not refer to that argument."""
    results: weakref.WeakKeyDictionary[Any, dict[Any, Value]] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(owner: Any, *args: Any) -> Value:
        results_by_args = results.setdefault(owner, {})
        if args not in results_by_args:
            results_by_args[args] = function(owner, *args)
        return results_by_args[args]

    return cached
