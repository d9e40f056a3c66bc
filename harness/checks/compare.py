"""One returned array against one expectation: whether it is wrong, where, and in what way."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.finding import Comparison, Elements, Finding, Miss, Skew, Verdict, Wrong, array_name
from ..core.formats import FORMATS, FOUR_BITS, Array, Shape, unpacked, widened
from ..core.result import Picture
from ..core.seam import Buffer, Foreign
from ..inputs.operand import shape_text
from ..oracle.devices import HOST, Device
from ..oracle.screening import Judged, LargeResult, judged, merged
from ..oracle.slicing import lengths, slices
from ..oracle.verdict import Expected, excess

_EXACT = 1e-30
_FEWEST_FOR_A_RULE = 4  # fewer wrong elements fit some rule by chance
_MARGIN_FOR_A_PATTERN = 3.0
_LEVELS = np.frombuffer(Picture.LEVELS.encode(), np.uint8)


def compare(
    role: str,
    about: str,
    got: Buffer | Foreign,
    expected: Expected | LargeResult,
    dtypes: tuple[str, ...],
    arrays: str,
    name: str = "",
    device: Device = HOST,
) -> Comparison:
    """With no `dtypes`, any is accepted. `name` replaces the array's usual one in the detail."""
    name, shape = name or array_name(role, about), expected.shape

    def malformed(kind: Wrong, is_: object, should_be: object) -> Comparison:
        detail = f"{name} is {is_}, expected {should_be}"
        return Comparison(
            name, None, Finding(kind, role, about, detail, shape=shape, dtype="".join(dtypes[:1]))
        )

    if isinstance(got, Foreign):
        return malformed(Wrong.TYPE, got.type_name, f"{'an' if arrays[0] in 'aeiou' else 'a'} {arrays} array")
    if dtypes and dtypes[0] in FOUR_BITS and got.dtype == "uint8" and got.shape:
        got = Buffer.of(unpacked(got.values(), dtypes[0]))
    if got.shape != shape:
        return malformed(Wrong.SHAPE, f"of shape {got.shape}", shape)
    if dtypes and got.dtype not in dtypes:
        return malformed(Wrong.DTYPE, got.dtype, dtypes[0])
    if isinstance(expected, Expected):
        block = judged(got.values(), expected)
        verdict, failed = block.verdict, None if block.passes else block
    else:
        verdicts, failed = expected.judge(got.values(), device)
        verdict = merged(verdicts)
    if not failed:
        return Comparison(name, verdict, None)
    finding = Finding(Wrong.VALUE, role, about, shape=shape, dtype=got.dtype)
    return Comparison(name, verdict, _explained(finding, name, got.values(), failed))


def _explained(finding: Finding, name: str, array: Array, block: Judged) -> Finding:
    """The judging of a large array ends at the first block that fails, so this is of that block."""
    box, expected, verdict = block
    is_part = bool(box) and lengths(box) != array.shape
    actual, start = (
        (array[slices(box)], [span.start for span in box]) if is_part else (array, [0] * array.ndim)
    )
    part = f"{name}[{', '.join(f'{span.start}:{span.stop}' for span in box)}]" if is_part else name
    _, allowed, ratio = excess(actual, expected)
    if skew := verdict.skew:
        wrong, where = _group(skew, actual.shape, name, start)
        detail, miss, severity, footprint = (
            _describe_skew(where or part, skew, finding.dtype),
            None,
            skew.ratio,
            "",
        )
    else:
        assert verdict.miss
        miss = replace(verdict.miss, index=tuple(map(int, np.add(verdict.miss.index, start))))
        wrong, severity, detail = ratio > 1, verdict.worst, _describe(name, verdict, miss)
        footprint = _footprint(part, actual, expected.value, allowed, wrong)
    return replace(
        finding,
        detail=detail + f"\nthat is in {part}, and the judging ended there" * is_part,
        miss=miss,
        severity=severity,
        elements=partial(_elements, actual, expected, wrong),
        footprint=footprint,
        picture=picture_of(part, wrong),
    )


def _group(skew: Skew, shape: Shape, name: str, start: list[int]) -> tuple[Array, str]:
    """Its elements, and its name if it is a row or a column."""
    mask = np.full(shape, skew.scope == "tensor")
    if skew.scope == "row":
        mask[index := np.unravel_index(skew.group, shape[:-1])] = True
        return mask, f"the row {name}[{','.join(map(str, np.add(index, start[:-1])))},:]"
    if skew.scope == "column":
        mask[..., skew.group] = True
        return mask, f"the column {name}[...,{skew.group + start[-1]}]"
    return mask, ""


def _describe_skew(name: str, skew: Skew, dtype: str) -> str:
    if skew.kind == "slope":
        way = "large" if skew.value > 0 else "small"
        what = f"{name} is {100 * abs(skew.value):.2g}% too {way} on the whole"
        what += ", as if truncated" * (0.4 < -skew.value / FORMATS[dtype].unit_roundoff < 1.1)
    elif skew.kind == "bias":
        what = f"the errors of {name} lean {'upwards' if skew.value > 0 else 'downwards'}"
    else:
        what = f"the errors of {name} are too large on the whole, as from a rounding too many"
    return f"{what} ({skew.ratio:.3g} times what rounding explains; each element alone could be right)"


def _elements(actual: Array, expected: Expected, wrong: Array) -> Elements:
    _, allowed, _ = excess(actual, expected)
    with np.errstate(invalid="ignore"):  # uninitialised memory may hold a signalling NaN
        values = actual.astype(np.float64)
    arrays = values, expected.value, allowed, expected.slack, wrong & np.isfinite(allowed)
    return Elements(*(np.broadcast_to(array, actual.shape).ravel() for array in arrays))


def findings_in(comparisons: Iterable[Comparison]) -> tuple[Finding, ...]:
    return tuple(comparison.finding for comparison in comparisons if comparison.finding)


def is_matched(verdict: Verdict | None) -> bool:
    """By a wrong formula, which a failure is then named after."""
    return verdict is not None and not (verdict.wrong or verdict.skew) and 2 * verdict.unjudged < verdict.size


def _describe(name: str, verdict: Verdict, miss: Miss) -> str:
    element = f"{name}[{','.join(map(str, miss.index))}]" if miss.index else name
    share = f"{verdict.wrong:,} of {verdict.size:,} element{'s' * (verdict.size != 1)}"
    gap = abs(miss.actual - miss.expected)
    if not math.isfinite(gap):
        return f"{element} is {miss.actual:.4g}, expected {miss.expected:.4g} ({share})"
    # Enough digits to see where the two part.
    digits = min(17, 3 + max(0, math.ceil(math.log10(max(abs(miss.expected) / gap, 1)))))
    values = f"{element} is {miss.actual:.{digits}g}, expected {miss.expected:.{digits}g}"
    if miss.allowed < _EXACT and verdict.worst > 1e15:
        return f"{values} exactly ({share})"
    times = f"{verdict.worst:,.0f}" if 100 <= verdict.worst < 1e6 else f"{verdict.worst:.3g}"
    return f"{values} ± {miss.allowed:.2g} ({times} times the allowed error; {share})"


def _footprint(name: str, actual: Array, expected: Array, allowed: Array, wrong: Array) -> str:
    """Empty if there is nothing to add to the count of wrong elements."""
    got, wanted, allowed = widened(actual)[wrong], expected[wrong], allowed[wrong]
    with np.errstate(all="ignore"):
        # Errors at the edge of what is allowed come and go with the values, and outline nothing.
        is_slight = np.median(np.abs(got - wanted) / allowed) < _MARGIN_FOR_A_PATTERN
        manner = _rounding_bias(got, wanted) if is_slight else _manner(got, wanted, allowed)
    places = "" if is_slight else ", ".join(_places(wrong))
    parts = "; ".join(filter(None, (places, manner)))
    return parts and f"wrong in {name} {shape_text(wrong.shape)}: {parts}"


def _places(wrong: Array) -> Iterator[str]:
    axes = range(wrong.ndim)
    along = [np.flatnonzero(wrong.any(axis=tuple(i for i in axes if i != axis))) for axis in axes]
    count = np.count_nonzero(wrong)
    if count < 2 or 2 * count < math.prod(map(len, along)):
        return
    for axis, indices in enumerate(along):
        length = wrong.shape[axis]
        # Every index is hit by few elements if the wrong ones are merely scattered.
        if len(indices) < length and (count >= 2 * len(indices) or wrong.size == length):
            where = "of each row" if axis == wrong.ndim - 1 and axis else f"along axis {axis}"
            if which := _which(indices, length):
                yield f"{which} {where}"


def _which(indices: Array, length: int) -> str:
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    steps = set(np.diff(indices).tolist())
    if steps - {1}:
        step = max(steps)
        is_regular = len(steps) == 1 and count > 2 and first < step and last + step >= length
        return f"one in {step}, from index {first}," if is_regular else ""
    if first == 1 and last == length - 1 and count > 1:
        return "all but the first"
    if first == 0 or last == length - 1:
        return f"the {'first' if first == 0 else 'last'}{f' {count}' * (count > 1)}"
    return f"only index {first}" if count == 1 else f"indices {first} to {last}"


def _manner(actual: Array, expected: Array, allowed: Array) -> str:
    if len(actual) < 2:
        return ""
    for word, test in (("NaN", np.isnan(actual)), ("infinite", np.isinf(actual)), ("zero", actual == 0)):
        if test.all():
            return f"all are {word}"
    if len(np.unique(expected)) < _FEWEST_FOR_A_RULE or not np.isfinite(actual - expected).all():
        return ""
    # Twice the allowed error: the faulty kernel rounds as well, and so did the result that it scaled.
    if factor := _common(
        actual / expected, 2 * allowed / np.abs(expected) * np.fmax(np.abs(actual / expected), 1), 1
    ):
        return f"all by a factor of {factor}"
    if offset := _common(actual - expected, 2 * allowed, 0):
        return f"all by an offset of {offset}"
    return ""


def _rounding_bias(actual: Array, expected: Array) -> str:
    is_cut = len(actual) >= 2 * _FEWEST_FOR_A_RULE and (np.abs(actual) < np.abs(expected)).all()
    return "all lie towards zero, as if truncated" if is_cut else ""


def _common(values: Array, reach: Array, neutral: float) -> str:
    """The shortest number that is within reach of every value, if it differs from `neutral`."""
    low, high = np.max(values - reach), np.min(values + reach)
    if not low <= high or low <= neutral <= high:
        return ""
    spellings = (f"{(low + high) / 2:.{digits}g}" for digits in range(1, 18))
    return next((spelling for spelling in spellings if low <= float(spelling) <= high), "")


def picture_of(name: str, wrong: Array) -> Picture:
    """`wrong` is a mask with at least one element. No wrong one is lost in the scaling."""
    row_axes = _row_axes(wrong.shape)
    table = wrong.reshape(math.prod(wrong.shape[:row_axes]), -1)
    rows, columns = _edges(table.shape[0], Picture.MOST_ROWS), _edges(table.shape[1], Picture.MOST_COLUMNS)
    counts = np.add.reduceat(np.add.reduceat(table, columns[:-1], axis=1, dtype=np.int64), rows[:-1], axis=0)
    sizes = np.outer(np.diff(rows), np.diff(columns))
    levels = _LEVELS[np.sum([counts > 0, 2 * counts >= sizes, counts == sizes], axis=0)]
    cells = tuple(row.tobytes().decode() for row in levels)
    return Picture(name, tuple(map(int, wrong.shape)), row_axes, int(counts.sum()), cells)


def _row_axes(shape: Shape) -> int:
    """The last axis runs across. Those before it join it if the table is tall and there is room."""
    count = max(len(shape) - 1, 0)
    while count and math.prod(shape[count - 1 :]) <= Picture.MOST_COLUMNS:
        rows, columns = math.prod(shape[:count]), math.prod(shape[count:])
        if columns > 1 and rows <= min(max(2 * columns, 8), Picture.MOST_ROWS):
            break
        count -= 1
    return count


def _edges(length: int, most: int) -> Array:
    blocks = min(length, most)
    return np.arange(blocks + 1) * length // blocks
