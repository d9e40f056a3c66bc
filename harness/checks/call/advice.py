"""For a user's kernel that fails as a slip in calling `check_op` would make it."""

import re
from collections.abc import Collection, Iterator, Sequence

from ...core.finding import Finding, Wrong
from ...core.seam import Buffer, Foreign, Raised, Reply
from .subject import KernelSubject

_MISMATCHED_ARGUMENTS = re.compile(
    r"TypeError: .*(keyword|positional|positional-only|multiple values for|invalid combination of) argument"
)
_REFUSED_ARRAYS = re.compile(r"(TypeError|AttributeError): .*numpy\.ndarray", re.DOTALL)
_ARRAYS_BY_MODULE = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "paddle": "paddle", "cupy": "cupy"}


def how_to_leave_out(subject: KernelSubject, offered: Collection[str] = ()) -> str:
    if subject.caller or subject.is_place:
        return "if it is forward only, pass --forward-only"
    some = f", or gradients={tuple(offered)!r} for those that it has" if offered else ""
    return f"if it is forward only, pass gradients=False{some}"


def advice(subject: KernelSubject, findings: Sequence[Finding], reply: Reply) -> Iterator[str]:
    if subject.is_place:
        return
    if any(finding.kind is Wrong.MISSING for finding in findings):
        offered = [
            subject.op.inputs[i] for i, got in (reply.gradients or {}).items() if isinstance(got, Buffer)
        ]
        yield how_to_leave_out(subject, offered)
    if reply.raised and not (reply.raised.unsupported or reply.raised.crashed):
        yield from _for_exception(subject, reply.raised)
    for output in reply.outputs:
        if isinstance(output, Foreign):
            arrays = _ARRAYS_BY_MODULE.get(output.type_name.partition(".")[0], subject.arrays)
            if arrays != subject.arrays:
                yield f"for {arrays} arrays, pass {_arrays_option(subject, arrays)}"
            elif output.type_name in ("list", "float"):
                yield "outputs must be arrays, and a list that a kernel returns counts as several"


def _for_exception(subject: KernelSubject, raised: Raised) -> Iterator[str]:
    if raised.origin:
        yield f"{raised.cause} came from {raised.origin}"
    if subject.arrays == "numpy" and _REFUSED_ARRAYS.match(raised.message):
        yield f"it was given NumPy arrays; for others, pass {_arrays_option(subject, 'torch')} or the like"
    elif _MISMATCHED_ARGUMENTS.match(raised.message):
        yield f"it is called as {_call(subject, as_vjp=raised.in_backward and subject.has_vjp)}"
    elif not raised.in_backward:
        yield "if the kernel has limits, raise NotImplementedError outside them, or give the check a where="


def _arrays_option(subject: KernelSubject, arrays: str) -> str:
    return f"--arrays {arrays}" if subject.caller else f'arrays="{arrays}"'


def _call(subject: KernelSubject, *, as_vjp: bool) -> str:
    op = subject.op
    tensors = [name for name in op.inputs if name not in op.listed] + ["*tensors"] * bool(op.listed)
    keywords = [f"{name}=..." for name in (*op.attributes, *["out"] * (subject.out and not as_vjp))]
    return f"{'vjp(cotangent, ' if as_vjp else 'kernel('}{', '.join(tensors + keywords)})"
