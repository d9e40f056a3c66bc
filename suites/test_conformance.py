"""Every selected op, in every selected dtype, on every selected place. This is what `opproof run` runs."""

from collections.abc import Callable
from typing import Any

import pytest


def test_op_conforms(opproof_target: tuple[str, str, str], opproof_search: Callable[..., Any]) -> None:
    result = opproof_search(*opproof_target)
    if result.status == "unsupported":
        pytest.skip("; ".join(result.notes))
    if result.failures:
        pytest.fail("\n\n".join(failure.message for failure in result.failures), pytrace=False)
