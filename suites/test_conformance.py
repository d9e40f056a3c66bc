"""Every selected op, in every selected dtype, on every selected place. This is what `opproof run` runs."""

from collections.abc import Callable
from typing import Any

import pytest


def test_op_conforms(opproof_target: tuple[str, str, str], opproof_search: Callable[..., Any]) -> None:
    results = opproof_search(*opproof_target)
    if messages := [failure.message for result in results for failure in result.failures]:
        pytest.fail("\n\n".join(messages), pytrace=False)
    if doubts := [result.doubt for result in results if result.status == "inconclusive"]:
        pytest.fail("\n\n".join(doubts), pytrace=False)
    if reasons := [listed.reason for result in results for listed in result.known if listed.matched]:
        pytest.xfail("; ".join(dict.fromkeys(reasons)))
    if results[0].status == "unsupported":
        pytest.skip("; ".join(results[0].notes))
