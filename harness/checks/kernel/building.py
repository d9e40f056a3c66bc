"""Making the check of one kernel in one dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.errors import UsageError
from ...core.op import Op
from ...core.seam import Reply, Request
from ...engine.naming import address_of, distinct_name, plain_name
from ...inputs.case import Case
from ...inputs.example import SHUFFLED, ExampleSpace
from ...inputs.shapes import Shapes
from ...oracle.arithmetic import names_in
from ...oracle.devices import HOST, device_for
from ...places.backend import Kernel
from ...places.binding import ATTRIBUTE, PARAMETER, Binding, module_of, owned_by
from ...places.isolation import options_for
from ...places.lookup import backend_classes, open_arrays
from ...places.user_code import Address
from ...places.worker import Caller, worker_with
from ..call.scope import Gradients, Scope, Where
from ..call.subject import KernelSubject, Run
from . import KernelCheck
from .example import Call, Values, reference_for, wanted_gradients, with_domains, with_values
from .pairing import paired
from .reference import Reference
from .sizes import Sizes, sizes_for

_COUNTER = "num_batches_tracked"  # on which no result depends, while a momentum is set
_NOT_FOR_A_REFERENCE = ("default dtype", "mkldnn.enabled")  # settings that change what it means, too
_MOST_NAMED = 4


@dataclass(frozen=True, kw_only=True)
class Options:
    shapes: Shapes | str | None = None
    values: Values | None = None
    layouts: bool = True
    gradients: Gradients = None
    precision: str = "strict"
    where: Where | None = None
    name: str | None = None
    effort: str = "standard"
    seed: int = 0
    out: bool = False  # the outputs are allocated for the kernel, and follow its arguments
    output_names: Sequence[str] = ()
    label: str = ""
    is_brief: bool = False  # it is one of many examples, of which another gets the full search
    command: Sequence[str] = ()  # that runs this check again


def kernel_check(
    code: Kernel, kernel: Kernel | Address, example: Call, dtype: str | None, options: Options
) -> KernelCheck:
    """A function runs in this process. One that is given by its address runs in a worker."""
    names_in(options.precision)
    call = with_values(
        example if dtype in (None, example.dtype) else example.in_dtype(str(dtype)), options.values
    )
    reference, sizes = reference_for(code, call), sizes_for(call, options.shapes)
    gradients = _gradients(reference, call, options.gradients)
    if not reference.facts.random:
        call = with_domains(call, reference)
    subject, binding, unpaired = _subject(reference, kernel, example, options)

    def scope(call: Call, unjudged: Sequence[int] = ()) -> Scope:
        op = _declaration(reference, call, sizes, options, unjudged)
        settings = backend_classes()[call.arrays].varied_settings
        space = ExampleSpace(
            op,
            reference.facts.dtype,
            tuple(name for name in gradients if op.inputs.index(name) not in unjudged),
            settings=tuple(name for name, (what, _) in settings.items() if what not in _NOT_FOR_A_REFERENCE),
            examples={
                each.name: replace(each, counts_along=sizes.indexed_by(each)) for each in call.examples
            },
            varies_layouts=options.layouts and backend_classes()[call.arrays].has_strides,
            usual_sizes=sizes.usual,
        )
        return Scope(replace(subject, op=op, name=op.name), space, options.where, sizes.stated)

    linked = {position for link in binding.links for position in link.positions}
    if call.state and not isinstance(kernel, Address) and module_of(kernel) is None:
        linked, unpaired = (linked, ()) if _follows(scope(call)) else (set(), ("a copy of its own",))
    loose = [i for i in dict.fromkeys(call.state.values()) if i not in linked]
    # A kernel that has no other tensor has left this one out. One that has may have packed it its own way.
    held = [i for i in loose if unpaired or not _must_be_followed(reference, call, i)]
    notes, lacks = _remarks(
        reference, call, [i for i in held if unpaired and _must_be_followed(reference, call, i)]
    )
    final = replace(scope(call.changed(held, is_fixed=True), held), notes=notes, lacking=lacks)
    return KernelCheck(
        final,
        reference,
        sizes.listed,
        options.precision,
        options.effort,
        options.seed,
        options.is_brief,
        options.command,
    )


def _gradients(reference: Reference, call: Call, asked: Gradients) -> tuple[str, ...]:
    names = wanted_gradients(call, asked)
    if names and call.arrays == "numpy":
        raise UsageError("NumPy's arrays have no autograd, so no gradient can be checked")
    if names:
        reference.find_gradients([i for i, each in enumerate(call.examples) if each.name in names])
    if names and reference.facts.own_backward:
        raise UsageError(
            f"the reference uses {reference.facts.own_backward}, whose backward the oracle cannot follow; "
            "write it with plain functions and .detach(), or pass gradients=False"
        )
    has_none = not any(output.has_gradient for output in reference.facts.outputs)
    if names and has_none and asked is not None:
        raise UsageError("no output of the reference carries a gradient")
    return () if has_none else names


def _subject(
    reference: Reference, kernel: Kernel | Address, example: Call, options: Options
) -> tuple[KernelSubject, Binding, tuple[str, ...]]:
    """With how it is called, and its own tensors that stand for none of the reference's."""
    arrays, device, facts = example.arrays, example.device, reference.facts
    binding = replace(reference.binding, outputs=tuple(output.place for output in facts.outputs))
    if isinstance(kernel, Address):
        caller = Caller(worker_with({"kernel": kernel}, arrays, device))
        owned = caller.worker.owned("kernel") if example.state else []
        replay = {"--kernel": str(kernel), **options_for(arrays)}
    else:
        caller, backend = None, open_arrays(arrays, device)
        owned = owned_by(backend, kernel) if example.state else []
        replay = {"--kernel": address_of(kernel) or ""}
    pairing = paired(example.examples, example.state, owned)
    # A function may read the reference module's own tensors.
    is_function = not isinstance(kernel, Address) and module_of(kernel) is None
    binding = binding if is_function else replace(binding, links=pairing.links)
    if isinstance(kernel, Address):
        assert caller
        run: Run = partial(caller.run, "kernel", binding=binding)
    else:
        run = partial(binding.run, backend, kernel, reference.module if is_function else module_of(kernel))
    is_host = backend_classes()[arrays].traits(device).is_host
    subject = KernelSubject(
        name="",
        op=Op(lambda: None, lambda pick: {}),
        dtype=facts.dtype,
        label=options.label or f"{arrays} kernel {distinct_name(kernel)}{'' if is_host else f' on {device}'}",
        device=device,
        run=run,
        arrays=arrays,
        output_dtypes=tuple(output.dtypes for output in facts.outputs)
        or ((example.examples[facts.updated[0]].dtype,),),
        views=tuple(output.is_view for output in facts.outputs) or (True,),
        out=options.out,
        reference_device=HOST if caller else device_for(arrays, device),
        replay_options={"--reference": address_of(reference.code) or "", **replay},
        caller=caller,
    )
    return subject, binding, pairing.unpaired


def _declaration(
    reference: Reference, call: Call, sizes: Sizes, options: Options, unjudged: Sequence[int]
) -> Op:
    inputs, facts = tuple(each.name for each in call.examples), reference.facts
    stem = "out" if "y" in inputs else "y"
    outputs = [_output_name(stem, output.place) for output in facts.outputs]
    outputs = list(options.output_names) if len(options.output_names) == len(outputs) else outputs
    state = [
        inputs[i]
        for i in facts.updated
        if i not in unjudged and call.examples[i].kind != ATTRIBUTE and not inputs[i].endswith(_COUNTER)
    ]
    return Op(
        lambda: None,
        sizes.draw,
        name=options.name or plain_name(reference.code),
        inputs=inputs,
        outputs=(*(name + "_" * (name in inputs) for name in outputs), *state),
        updated=tuple(inputs[i] for i in facts.updated),
        roles={each.name: "mask" for each in call.examples if each.is_discrete or each.hidden is not None},
        # Near the largest number, whether a step overflows depends on how a kernel groups its factors.
        unspecified=(math.inf, -math.inf),
        nan_is_unspecified=True,
        is_composite=True,
    )


def _output_name(stem: str, place: Sequence[str]) -> str:
    return stem + ".".join(place) if not place or place[0].isdigit() else ".".join(place)


def _follows(scope: Scope) -> bool:
    """Whether new values in the reference module's tensors change what the kernel gives."""
    space = scope.space
    assert isinstance(space, ExampleSpace)

    def outputs(case: Case) -> Any:
        updated = tuple(space.op.inputs.index(name) for name in space.op.updated)
        replies: tuple[Reply, ...] = scope.subject.run(Request(case.buffers(0), {}, updated))
        return replies[0].outputs

    changed = space.case({f"{name}.values": SHUFFLED for name, each in space.examples.items() if each.kind})
    return bool(outputs(space.case({})) != outputs(changed))


def _must_be_followed(reference: Reference, call: Call, position: int) -> bool:
    """Another buffer is a table, which a kernel may compute as it goes."""
    example = call.examples[position]
    is_state = example.kind == PARAMETER or example.is_constant or position in reference.facts.updated
    return is_state and not (example.is_fixed or example.name.endswith(_COUNTER))


def _remarks(
    reference: Reference, call: Call, held: Sequence[int]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A note on the tensors that keep the example's values, and a lack if those values hide a fault."""

    def listed(positions: Sequence[int]) -> str:
        names = [call.examples[i].name for i in positions]
        return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (
            len(names) > _MOST_NAMED
        )

    hiding = [
        i for i in held if np.isin(call.examples[i].values, (0, 1)).all() or i in reference.facts.updated
    ]
    cure = "give the kernel's tensors the same names or values, or give these other values than 0 and 1"
    return (
        (f"no tensor of the kernel stands for {listed(held)}, so only the example's values were tried",)
        * bool(held),
        (f"the kernel could ignore {listed(hiding)} unseen; {cure}",) * bool(hiding),
    )
