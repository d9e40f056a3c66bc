"""Whether a result that a test's own tolerance passes would also pass the derived one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...checks.call.reference import Expectations
from ...checks.call.subject import KernelSubject, kernel_subject
from ...checks.compare import compare
from ...core.finding import Comparison, Wrong
from ...core.seam import GRADIENT, OUTPUT, Buffer
from ...engine.subject import declared_precision
from ...inputs.sample import plain_outputs
from ..optest.slots import Setup, read_setup
from .call import Arrays, OpCall
from .results import LOOSE

_WAYS_TO_RUN = ("use_mkldnn", "use_onednn", "use_cudnn", "use_npu", "mkldnn_data_type")


def on_outputs(call: OpCall, got: Arrays) -> Iterator[str]:
    if setup := _setup(call):
        expected = Expectations(_subject(call, setup), setup.sample).outputs()
        pairs = ((k, y, expected[i]) for k, y in got.items() for i in setup.output_positions.get(k, ()))
        yield from _objections(compare(OUTPUT, k, Buffer.of(y), x, (), "paddle") for k, y, x in pairs)


def on_gradients(call: OpCall, cotangents: Arrays, got: Arrays) -> Iterator[str]:
    setup = _setup(call)
    if not (setup and cotangents.keys() <= setup.output_positions.keys()):
        return
    seeds = {setup.output_positions[name][0]: Buffer.of(x) for name, x in cotangents.items()}
    positions = {name: setup.input_positions[name][0] for name in got}
    positions = {name: i for name, i in positions.items() if setup.op.inputs[i] in setup.op.gradient_inputs}
    count = len(setup.op.outputs)
    sample = replace(
        setup.sample, wanted=tuple(positions.values()), cotangents=tuple(map(seeds.get, range(count)))
    )
    expected = Expectations(_subject(call, setup), sample).gradients(count) if positions else {}
    yield from _objections(
        compare(GRADIENT, k, Buffer.of(got[k]), expected[i], (), "paddle") for k, i in positions.items()
    )


def _setup(call: OpCall) -> Setup | None:
    """None unless the catalogue has this op, with these attributes and dtypes."""
    attrs = {name: value for name, value in call.attrs.items() if name not in _WAYS_TO_RUN}
    try:
        setup = read_setup(call.op_type, call.stated_inputs, attrs, {}, None, None, ())
        plain_outputs(setup.op, setup.sample)
    except ValueError:
        return None
    return setup


def _subject(call: OpCall, setup: Setup) -> KernelSubject:
    """What is declared of Paddle's CPU kernels holds for any device's."""
    op, dtype = setup.op, setup.sample.dtype
    forward, backward = (
        declared_precision("paddle:cpu", op.name, dtype, way) for way in ("forward", "backward")
    )
    subject = kernel_subject(op, dtype, op.reference, arrays="numpy")
    return replace(subject, forward_precision=forward, backward_precision=backward, float32_attributes=True)


def _objections(comparisons: Iterable[Comparison]) -> Iterator[str]:
    for finding in (each.finding for each in comparisons):
        if finding and finding.kind is Wrong.VALUE:
            yield f"{LOOSE}: by the reference, {finding.detail}"
