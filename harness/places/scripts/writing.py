"""From an order to a script, in the process that holds the place's kernels."""

from collections.abc import Mapping

from ..backend import Backend, Kernel
from .dialect import Dialect
from .many_calls import sequence_body
from .one_call import call_body
from .operands import Operands
from .orders import CannotWrite, OneCall, Script, WriteScript
from .page import page

_OWN_VARIABLES = ("actual", "after", "allowed", "arrays", "before", "expected", "output", "outputs")


def script_for(backend: Backend, kernels: Mapping[str, Kernel], order: WriteScript) -> Script | str:
    """Or why there is none. No trouble here may be taken for the death of the worker."""
    try:
        dialect = backend.dialect()
        assert dialect
        return _script(dialect(backend), kernels, order)
    except CannotWrite as refusal:
        return str(refusal)
    except Exception as error:
        return f"writing it raised {error!r}"


def _script(dialect: Dialect, kernels: Mapping[str, Kernel], order: WriteScript) -> Script:
    for name in _OWN_VARIABLES:
        dialect.lifter.variable(name)
    action = order.action
    if isinstance(action, OneCall):
        operands = Operands(dialect, order.archive, action.request.inputs)
        body = call_body(dialect, operands, kernels[action.kernel], action, order.claim)
    else:
        operands = Operands(dialect, order.archive, ())
        body = sequence_body(dialect, operands, action, order.claim)
    body = [f"print({dialect.version()}, flush=True)", *operands.opening(), *body]
    return Script(page(order.message, dialect.lifter, body), operands.stored)
