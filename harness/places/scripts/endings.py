"""The end of a script: its last call, what it prints, and how it exits."""

import math
from collections.abc import Callable, Iterable

from .dialect import Dialect
from .operands import Operands
from .orders import AddUp, CannotWrite, Claim, Completes, Exists, Fenced, Has, Near, Raises, Target, Unchanged


def ending(
    claim: Claim, call: list[str], spell: Callable[[Target], str], dialect: Dialect, operands: Operands
) -> list[str]:
    match claim:
        case Completes(seconds):
            alarm = f"faulthandler.dump_traceback_later({seconds}, exit=True)  # in case it hangs"
            if seconds:
                dialect.lifter.module("faulthandler")
            return [*[alarm] * bool(seconds), *call, "print('no error, as expected')"]
        case Raises():
            refused = ["print('it raised, as expected:', repr(error))"]
            accepted = ["raise SystemExit('it returned a result, expected an exception')"]
            return [
                "try:",
                *indented(call),
                "except Exception as error:",
                *indented(refused),
                "else:",
                *indented(accepted),
            ]
        case Unchanged(target):
            now = dialect.values(spell(target))
            return [
                f"before = {now}.copy()",
                *call,
                "",
                f"after = {now}",
                f"print({target.name + ' is'!r}, after, 'expected to be still', before)",
                _exit("np.allclose(after, before, rtol=0, atol=0, equal_nan=True)"),
            ]
        case Near(target):
            name = f"{target.name}[{', '.join(map(str, claim.index))}]" if claim.index else target.name
            values = dialect.values(spell(target))
            values += "" if claim.shape is None else f".reshape({claim.shape})"
            check = _near(name, f"{values}[{', '.join(map(str, claim.index)) or '()'}]", claim)
        case AddUp(targets):
            total = " + ".join(f"{dialect.values(spell(target))}.sum()" for target in targets)
            check = _near("the sum of the gradients", total, claim)
        case Has(target, "shape", shape):
            check = _equal(f"the shape of {target.name}", f"tuple({spell(target)}.shape)", shape)
        case Has(target, _, dtype):
            held = f"str({spell(target)}.dtype).lower().rpartition('.')[2]"
            check = _equal(f"the dtype of {target.name}", held, dtype)
        case Exists(target):
            check = _equal(f"that {target.name} exists", f"{spell(target)} is not None", True)
        case Fenced():
            if not operands.fences:
                raise CannotWrite("this framework's arrays have no memory around them to look at")
            count = sum(operands.fences.values())
            check = _equal("the count of untouched elements around it", operands.fence_count(), count)
    return [*call, "", *check]


def _near(name: str, actual: str, claim: Near | AddUp) -> list[str]:
    expected, allowed = claim.expected, claim.allowed
    if not math.isfinite(expected):
        spelled = str(expected).replace("nan", "np.nan").replace("inf", "np.inf")
        test = "np.isnan(actual)" if math.isnan(expected) else "actual == expected"
        return [f"actual, expected = {actual}, {spelled}", _report(name), _exit(test)]
    test = "abs(actual - expected) <= allowed"
    if isinstance(claim, Near) and claim.may_overflow:
        test += f" or actual == {'-' * (expected < 0)}np.inf"
    return [
        f"actual = {actual}",
        f"expected, allowed = {expected!r}, {allowed:.4g}",
        _report(name, ", '+/-', allowed"),
        _exit(test),
    ]


def _equal(name: str, actual: str, expected: object) -> list[str]:
    return [f"actual, expected = {actual}, {expected!r}", _report(name), _exit("actual == expected")]


def _report(name: str, further: str = "") -> str:
    return f"print({name + ' is'!r}, actual, 'expected', expected{further})"


def _exit(is_right: str) -> str:
    return f"raise SystemExit(0 if {is_right} else 1)"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
