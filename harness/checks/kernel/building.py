"""Making the check of one kernel in one dtype."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.errors import UsageError
from ...core.formats import DTYPES, QUANTISED
from ...core.op import Op
from ...core.seam import Buffer, Reply, Request
from ...engine.naming import address_of, distinct_name, plain_name
from ...inputs.example import ExampleSpace
from ...inputs.shapes import Shapes
from ...oracle.arithmetic import names_in
from ...oracle.cost import Meter
from ...oracle.devices import HOST, device_for
from ...places.backend import Kernel
from ...places.binding import Binding
from ...places.isolation import options_for
from ...places.lookup import backend_classes, open_arrays
from ...places.modules import ATTRIBUTE, Holdings, captured_tensors, holdings, module_behind
from ...places.user_code import Address
from ...places.worker import Caller, worker_with
from ..call.scope import Gradients, Scope, Where
from ..call.subject import KernelSubject
from . import KernelCheck
from .domains import with_domains, with_entries
from .example import Call, Values, reference_for, wanted_gradients, with_values
from .judge import Judge
from .reference import Reference
from .sizes import Sizes, sizes_for
from .state import COUNTER, Probes, State

_NOT_FOR_A_REFERENCE = ("default dtype", "mkldnn.enabled")  # settings that change what it means, too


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
    is_seeded: bool = False  # both modules were built under one seed
    most_cases: int | None = None  # the first is the example, and the second has new values of both signs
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
    subject, probes = _subject(reference, kernel, call, example, options)
    state, settled = State(), list[str]()
    if not reference.facts.random:
        call, settled = with_entries(with_domains(call, reference), reference)
        state = probes.state() if call.state else state
    call = call.changed(state.held, is_fixed=True)
    op = _declaration(reference, call, sizes, options, state.held)
    settings = backend_classes()[call.arrays].varied_settings
    space = ExampleSpace(
        op,
        reference.facts.dtype,
        tuple(name for name in gradients if op.inputs.index(name) not in state.held),
        settings=tuple(name for name, (what, _) in settings.items() if what not in _NOT_FOR_A_REFERENCE),
        examples={each.name: replace(each, counts_along=sizes.indexed_by(each)) for each in call.examples},
        varies_layouts=options.layouts
        and backend_classes()[call.arrays].has_strides
        and not subject.is_dense,
        usual_sizes=sizes.usual,
    )
    run = partial(probes.run, replace(probes.binding, links=state.links))
    notes = (*state.notes, *_notes(settled, [name for name, _ in captured_tensors(code)]))
    final = Scope(
        replace(subject, op=op, name=op.name, run=run),
        space,
        options.where,
        sizes.stated,
        (),
        notes,
        state.lacks,
    )
    return KernelCheck(
        final,
        reference,
        sizes.listed,
        options.precision,
        options.effort,
        options.seed,
        options.most_cases,
        options.command,
    )


def example_judge(code: Kernel, example: Call, options: Options) -> Judge:
    """Of replies to the example alone, from a kernel that is not ours to run."""
    reference = reference_for(code, example)
    op = _declaration(reference, example, sizes_for(example, None), options, ())
    subject = _subject(reference, code, example, example, options)[0]
    return Judge(replace(subject, op=op, name=op.name), reference, options.precision, Meter())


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


def _notes(settled: Sequence[str], captured: Sequence[str]) -> Iterator[str]:
    if settled:
        yield f"no other values follow from the example's {', '.join(settled)}; vary it, or give it a range"
    if captured:
        yield f"the reference holds {', '.join(captured)} itself; only arguments get new values and gradients"


def _subject(
    reference: Reference, kernel: Kernel | Address, call: Call, example: Call, options: Options
) -> tuple[KernelSubject, Probes]:
    """Its op and its way to run are left for the caller to fill in."""
    arrays, device, facts = example.arrays, example.device, reference.facts
    binding = replace(reference.binding, outputs=tuple(output.place for output in facts.outputs))
    listing: Callable[[], Holdings]
    has_module = True
    if isinstance(kernel, Address):
        caller = Caller(worker_with({"kernel": kernel}, arrays, device))
        listing, replay = (
            partial(caller.worker.holdings, "kernel"),
            {"--kernel": str(kernel), **options_for(arrays)},
        )
    else:
        caller, backend = None, open_arrays(arrays, device)
        module = module_behind(kernel, (binding.args, binding.kwargs))
        listing, has_module = partial(holdings, backend, kernel, module), module is not None
        module, replay = (
            reference.module if module is None else module,
            {"--kernel": address_of(kernel) or ""},
        )

    def run(binding: Binding, request: Request) -> tuple[Reply, ...]:
        if isinstance(kernel, Address):
            assert caller
            return caller.run("kernel", request, binding)
        return binding.run(backend, kernel, module, request)

    out = tuple(Buffer.of(np.zeros(y.shape, DTYPES[y.dtypes[0]])) for y in facts.outputs if options.out)
    probes = Probes(
        reference, call, example.examples, run, listing, has_module, binding, out, options.is_seeded
    )
    is_host = backend_classes()[arrays].traits(device).is_host
    subject = KernelSubject(
        name="",
        op=Op(lambda: None, lambda pick: {}),
        dtype=facts.dtype,
        label=options.label or f"{arrays} kernel {distinct_name(kernel)}{'' if is_host else f' on {device}'}",
        device=device,
        run=partial(run, binding),
        arrays=arrays,
        output_dtypes=tuple(output.dtypes for output in facts.outputs)
        or ((example.examples[facts.updated[0]].dtype,),),
        views=tuple(output.is_view for output in facts.outputs) or (True,),
        out=options.out,
        reference_device=HOST if caller else device_for(arrays, device),
        replay_options={"--reference": address_of(reference.code) or "", **replay},
        caller=caller,
    )
    return subject, probes


def _declaration(
    reference: Reference, call: Call, sizes: Sizes, options: Options, unjudged: Sequence[int]
) -> Op:
    inputs, facts = tuple(each.name for each in call.examples), reference.facts
    stem = "out" if "y" in inputs else "y"
    outputs = [_output_name(stem, output.place) for output in facts.outputs]
    outputs = list(options.output_names) if len(options.output_names) == len(outputs) else outputs
    # A layer that is told to work in place only saves memory by it.
    layers = () if reference.module is None else reference.module.modules()
    saves_memory = any(getattr(layer, "inplace", False) is True for layer in layers)
    state = [
        inputs[i]
        for i in facts.updated
        if i not in unjudged
        and call.examples[i].kind != ATTRIBUTE
        and not inputs[i].endswith(COUNTER)
        and (call.examples[i].kind or not saves_memory)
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
        rounds=any(output.dtypes[0] in QUANTISED for output in facts.outputs),
    )


def _output_name(stem: str, place: Sequence[str]) -> str:
    return stem + ".".join(place) if not place or place[0].isdigit() else ".".join(place)
