import functools
import itertools
import math
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opproof import reference
from opproof.harness import Op, cases
from opproof.harness.core.catalogue import catalogue, find_op
from opproof.harness.core.formats import widened
from opproof.harness.inputs.case import Space, share_values
from opproof.harness.inputs.draws import all_cases
from opproof.harness.inputs.layouts import LAYOUTS, arrange
from opproof.harness.inputs.operand import Operand
from opproof.harness.inputs.patterns import PATTERNS, SPECIALS, USUAL_PATTERNS, family_of
from opproof.harness.inputs.plan import planned
from opproof.harness.inputs.sample import expand, rearranged


def space(name):
    return Space(find_op(name), "float32", find_op(name).gradient_inputs)


@functools.lru_cache(maxsize=4)
def standard(name):
    return planned(space(name), "standard")


@pytest.mark.parametrize("name", catalogue())
def test_the_plan_holds_every_option_of_every_dimension(name):
    plan = planned(space(name), "standard")
    seen = {choice for case in plan for choice in case.choices.items()}
    offered = {(d.name, option) for d in plan[0].dimensions.values() for option in d.options}
    large = {(name, option) for name, options in find_op(name).large.items() for option in options}
    assert offered | large <= seen
    assert max(math.prod(shape) for case in plan for shape in case.shapes.values() or [()]) < 5e6


@pytest.mark.parametrize(
    ("effort", "layouts"),
    [
        ("standard", {"transposed", "channels-last", "strided", "offset"}),
        ("deep", {*LAYOUTS} - {"unsqueezed"}),
    ],
)
def test_the_plan_pairs_each_family_of_values_with_each_layout(effort, layouts):
    plan = planned(space("group_norm"), effort)
    pairs = {(family_of(case.operands[0].values), case.layouts["x"]) for case in plan}
    assert pairs >= {(family_of(pattern), layout) for pattern in USUAL_PATTERNS for layout in layouts}


def test_the_plan_holds_one_channels_last_sample_as_unsqueezing_gives_it():
    plan = planned(space("batch_norm"), "quick")
    shapes = {case.shapes["x"] for case in plan if case.layouts["x"] == "unsqueezed"}
    assert {shape[0] for shape in shapes} == {1}
    assert arrange((1, 3, 4, 5), "unsqueezed") == ((3, 1, 15, 3), 0)


def test_the_plan_takes_each_axis_round_each_power_of_two_with_two_rows():
    def lengths(effort, axis):
        shapes = (case.shapes["x"] for case in planned(space("softmax"), effort))
        return {s[axis] for s in shapes if len(s) >= -axis and np.prod(s) >= 2 * s[axis]}

    ladder = {2**k + step for k in range(1, 13) for step in (-1, 0, 1)} | {0}
    *outer, last = (lengths("standard", axis) for axis in range(-4, 0))
    assert all(lengths("deep", axis) >= ladder for axis in range(-4, 0))
    assert last >= ladder <= set.union(*outer)
    for each in outer:
        assert max(each) > 65504
        assert {n % 64 for n in each if n > 64} >= {63, 0, 1}


@pytest.mark.parametrize("name", ["group_norm", "gather", "concat"])
def test_a_sample_that_is_rearranged_is_the_one_that_its_case_expands_to(name):
    op, plan = find_op(name), list(all_cases(space(name), "quick", 0))
    pairs = [pair for pair in itertools.pairwise(plan) if share_values(*pair)]
    assert len(pairs) > 20
    for earlier, case in pairs:
        assert rearranged(op, case, expand(op, earlier)) == expand(op, case)


def test_each_axis_is_aligned_without_being_a_power_of_two():
    for effort, sizes in (("quick", {96, 768}), ("standard", {24, 48, 80, 96, 160, 192, 384, 768, 1536})):
        plan = planned(space("linear"), effort)
        for axis in ("rows[-1]", "outputs", "inputs"):
            assert {case.choices.get(axis) for case in plan} >= sizes
        assert any(all(n and n % 16 == 0 for n in (*c.shapes["x"], *c.shapes["weight"])) for c in plan)


def test_two_large_axes_meet_each_option():
    large = [
        case for case in standard("attention") if min(case.choices["queries"], case.choices["keys"]) > 256
    ]
    for name in ("masking", "scale", "query heads for each"):
        assert {case.choices[name] for case in large} == set(large[0].dimensions[name].options)


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("matmul", "MNK"),
        ("cross_entropy", ("labels[-1]", "classes")),
        ("batch_norm", ("channels", "space[-1]")),
    ],
)
def test_standard_effort_has_long_axes(name, axes):
    for axis in axes:
        assert any(case.choices.get(axis, 0) > 2**20 for case in standard(name))
    assert any(case.wanted and case.choices.get(axes[-1], 0) > 2**20 for case in standard(name))


def test_each_axis_is_long_while_it_is_the_reduced_one():
    shapes = [(case.shapes["x"], case.attrs["axis"]) for case in standard("softmax")]
    assert {axis % 3 for shape, axis in shapes if shape[axis] > 2**20} == {0, 1, 2}


def test_a_long_axis_is_shortened_beside_a_size_that_must_stay():
    plan = planned(Space(find_op("softmax"), "float32", base={"x[-1]": 48}), "standard")
    largest = max(math.prod(case.shapes["x"]) for case in plan if case.operands[0].values.startswith("a few"))
    assert 2**20 < largest < 5e6


def test_a_large_window_slides():
    (case,) = (
        case for case in planned(space("max_pool2d"), "quick") if case.attrs["kernel_size"] == (1, 256)
    )
    assert reference.max_pool2d(*case.arrays(), **case.attrs).shape[-1] > 2


@pytest.mark.parametrize("name", [name for name, op in catalogue().items() if op.listed and op.large])
def test_a_long_list_has_an_odd_member_at_each_position(name):
    lists = [[o for o in case.operands if o.name in find_op(name).listed] for case in standard(name)]
    lists = [members for members in lists if len(members) > 30]
    odd = {"empty": lambda o: 0 in o.shape, "strided": lambda o: o.layout == "strided"}
    for is_odd in odd.values():
        assert {i for members in lists for i, o in enumerate(members) if is_odd(o)} >= set(range(1, 130))
    not_finite = [[i for i, o in enumerate(members) if o.special] for members in lists]
    assert {at[0] for at in not_finite if len(at) == 1} >= set(range(130))
    assert len(lists) < 200


def test_many_gradients_are_not_tried_in_every_subset():
    names = tuple(f"x{i}" for i in range(12))
    op = Op(lambda *xs: sum(xs), lambda pick: dict.fromkeys(names, (2,)), inputs=names)
    wanted = {case.wanted for case in planned(Space(op, "float32", names), "quick")}
    assert wanted >= set(itertools.combinations(names, 11))
    assert len(wanted) < 30


def test_the_plan_holds_every_subset_of_optional_inputs_and_gradients():
    subsets = {(tuple(case.shapes), case.wanted) for case in planned(space("layer_norm"), "standard")}
    # Each weight is absent, constant or differentiated; x is constant or differentiated.
    assert len(subsets) == 3 * 3 * 2


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("contiguous", (12, 4, 1)),
        ("channels-last", (12, 1, 3)),
        ("transposed", (12, 1, 3)),
        ("column-major", (1, 2, 6)),
        ("strided", (24, 8, 2)),
        ("padded", (21, 7, 1)),
        ("broadcast", (0, 4, 1)),
        ("inner-broadcast", (3, 1, 0)),
        ("expanded", (0, 0, 0)),
    ],
)
def test_a_layout_has_its_strides_and_keeps_its_values(layout, strides):
    buffer = Operand("x", (2, 3, 4), "bfloat16", "values near 0", layout).buffer(seed=0)
    assert buffer.laid_out().strides == tuple(2 * stride for stride in strides)
    assert np.array_equal(buffer.laid_out(), buffer.values())


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_a_pattern_stays_finite_in_the_narrowest_type(pattern, shape):
    values = Operand("x", shape, "float16", pattern).buffer(seed=0).values()
    assert values.shape == shape
    assert np.isfinite(values).all()


def test_a_special_value_lands_where_its_name_says():
    spots = {
        name: np.flatnonzero(
            ~np.isfinite(Operand("x", (2, 8), "float32", "values near 0", special=name).buffer(0).values())
        )
        for name in SPECIALS
    }
    assert [list(spots[f"NaN {place}"]) for place in ("first", "in the middle", "last")] == [[0], [6], [15]]
    assert list(spots["-inf over the leading columns"]) == [*range(6), *range(8, 14)]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from(sorted(catalogue())).flatmap(lambda name: st.tuples(st.just(name), cases(name))))
def test_a_drawn_case_is_a_valid_call(drawn):
    name, case = drawn
    arrays = case.arrays()
    assert [array.shape for array in arrays if array is not None] == list(case.shapes.values())
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        outputs = find_op(name).evaluate([a if a is None else widened(a) for a in arrays], case.attrs)
    assert 0 < len(outputs) <= len(find_op(name).outputs)


def test_the_seed_changes_the_values_and_the_drawn_cases():
    first, second = (list(all_cases(space("relu"), "quick", seed)) for seed in (0, 1))
    assert not np.array_equal(first[0].arrays()[0], second[0].arrays()[0])
    assert [case.choices for case in first[-10:]] != [case.choices for case in second[-10:]]


def test_a_seed_gives_the_same_cases_in_every_process():
    listing = (
        "from opproof.harness.inputs.draws import all_cases\n"
        "from opproof.harness.inputs.case import Space\n"
        "from opproof.harness.core.catalogue import find_op\n"
        "for case in all_cases(Space(find_op('sum'), 'float32', ('x',)), 'standard', 7): print(case)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", listing]) for _ in range(2))
    assert first.count(b"\n") > 1000
    assert first == second
