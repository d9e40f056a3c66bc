"""Random programs of catalogue ops, in every mode of `impl`, against their composed references."""

import tracemalloc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pytest

from opproof import impl
from opproof.harness import Op
from opproof.impl import decomposition, ops, static
from opproof.impl.batching import rules as batching
from opproof.impl.batching.wholes import WholeCall

from ._random_programs_case import ProgramCase
from ._random_programs_checking import check_program
from ._random_programs_drawing import DRAWN_OPS, draw_program

_PROGRAMS = {"quick": 1, "standard": 1, "deep": 8}  # for each op, that count as evidence
_DTYPES = ("float32", "float16", "float64", "bfloat16")
_MOSTLY = 0.75
_TRIES = 24  # for each program that counts


@pytest.mark.parametrize("op", DRAWN_OPS, ids=lambda op: op.name)
def test_programs_match_their_reference_in_every_mode(op: Op, pytestconfig: pytest.Config) -> None:
    count = _PROGRAMS[pytestconfig.getoption("opproof_effort")]
    check_programs_around(op, count, pytestconfig.getoption("opproof_seed"))


def check_programs_around(op: Op, count: int = 1, seed: int = 0) -> None:
    """Every program that is drawn is judged. It counts if it shows enough: otherwise another is drawn.

    A composite op gets twice as many, so that one is in a half type and one is not.
    """
    names = {op.name, f"{op.name}_backward"}
    needed = {("decomposed", name) for name in names & decomposition.RULES.keys()}
    needed |= {("vmap", name) for name in names & batching.RULES.keys()}
    for turn in range(count * (2 if op.name in decomposition.RULES else 1)):
        dtype = _DTYPES[(DRAWN_OPS.index(op) + seed + turn) % len(_DTYPES)]
        for attempt in range(_TRIES):
            rng = np.random.default_rng([seed, zlib.crc32(op.name.encode()), turn, attempt])
            case = ProgramCase.draw(draw_program(op, dtype, rng), rng)
            with _rules_reached() as reached:
                check_program(case, rng)
            if needed <= reached and case.judged_share() >= _MOSTLY:
                break
        else:
            pytest.fail(f"no {dtype} program of {_TRIES} was mostly judged and reached {sorted(needed)}")


@contextmanager
def _rules_reached() -> Iterator[set[tuple[str, str]]]:
    reached: set[tuple[str, str]] = set()

    def noting(key: tuple[str, str], rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if key[0] != "vmap" or _hides_its_slices(*args):
            reached.add(key)
        return rule(*args, **kwargs)

    tables: dict[str, Any] = {"decomposed": decomposition.RULES, "vmap": batching.RULES}
    with pytest.MonkeyPatch.context() as patch:
        for kind, table in tables.items():
            for name, rule in table.items():
                patch.setitem(table, name, partial(noting, (kind, name), rule))
        yield reached


def _hides_its_slices(call: WholeCall) -> bool:
    """A mapped axis lies behind a real one. At the front, a rule that mistakes it could still be right."""
    before = (size for each in call.given for size in each.shape[: each.axis or 0])
    return any(isinstance(size, int) and size > 1 for size in before)


def test_every_rule_belongs_to_an_op_that_is_drawn() -> None:
    """But for the steps and vmap's own ops, which no program can name."""
    drawn = {op.name for op in DRAWN_OPS}
    assert {name.removesuffix("_backward") for name in decomposition.RULES} <= drawn
    others = {name for name in batching.RULES.keys() - drawn if not name.startswith("vmap_")}
    assert others == {"adam", "adam_raw", "adamw"}


def test_a_long_program_keeps_few_of_its_values() -> None:
    x, links = impl.to_tensor(np.ones(2**16)), 16

    def chain(y: impl.Tensor) -> impl.Tensor:
        for _ in range(links):
            y = ops.tanh(y) + y
        return y

    program, function = static.Program(), static.to_static(chain)
    with static.program_guard(program):
        result = chain(static.data("x", x.shape, x.dtype))
    function(x)
    for run in (partial(static.Executor().run, program, {"x": x}, [result]), partial(function, x)):
        # The two operands and the sum, a copy of the feed, and one more for all that is no array.
        alive = _peak_bytes(run) / x.numpy().nbytes
        assert 3 <= alive < 5, f"{alive:.1f} of the {2 * links} values were alive at once"


def _peak_bytes(run: Callable[[], object]) -> int:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        run()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()
