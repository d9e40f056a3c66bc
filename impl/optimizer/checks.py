"""Checks on an optimizer's settings, and on the saved state that it is given."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from ..ops._checks import check_flag, check_non_negative


def amount(name: str, value: float) -> float:
    """The value as a Python float, if it is a finite number that is not negative."""
    check_non_negative(name, value)
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not bool")
    if math.isinf(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def flag(name: str, value: bool) -> bool:
    check_flag(name, value)
    return bool(value)


def positive(name: str, value: float) -> float:
    if amount(name, value) == 0:
        raise ValueError(f"{name} must be above 0")
    return float(value)


def check_dict(path: str, saved: object) -> None:
    if not isinstance(saved, Mapping):
        raise TypeError(f"{path} must be a dict, not {type(saved).__name__}")


def check_keys(path: str, saved: Mapping[str, Any], keys: Collection[str]) -> None:
    check_dict(path, saved)
    if missing := [key for key in keys if key not in saved]:
        raise ValueError(f"{path} lacks the key {missing[0]!r}")
    if surplus := [key for key in saved if key not in keys]:
        raise ValueError(f"{path} has the unexpected key {surplus[0]!r}")


def check_kind(path: str, saved: object, kind: str) -> None:
    if not isinstance(saved, str) or saved != kind:
        raise ValueError(f"{path} is {saved!r} in the saved state, but {kind!r} here")


def by_position(path: str, saved: Mapping[str, Any], count: int, owners: str) -> list[Mapping[str, Any]]:
    """The dicts under the keys "0", "1" and so on, of which there must be `count`."""
    check_dict(path, saved)
    if len(saved) != count:
        raise ValueError(f"{path} is for {len(saved)} {owners}, but this optimizer has {count}")
    keys = dict.fromkeys(map(str, range(count)))
    check_keys(path, saved, keys)
    for key in keys:
        check_dict(f"{path}.{key}", saved[key])
    return [saved[key] for key in keys]
