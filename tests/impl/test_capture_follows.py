"""A captured function gives what eager code would, whatever changes around it."""

import argparse
import functools
import operator
import sys
import threading
from collections import UserDict, deque
from dataclasses import dataclass
from types import MappingProxyType, ModuleType

import numpy as np
import pytest

from opproof import impl
from opproof.impl import Parameter, amp, nn, ops, static, to_tensor
from opproof.impl.static import CaptureError, to_static

X = to_tensor([[1, -2], [0.5, 4]], "float32")
GAIN = None


def gain(value):
    return Parameter(np.full(2, value, "float32"))


def same(first, second):
    np.testing.assert_array_equal(np.asarray(first), np.asarray(second), strict=True)


def times_the_global(x):
    return x * GAIN


class Plain:
    def __init__(self):
        self.w, self.step = gain(2), 0

    @property
    def through_a_property(self):
        return self.w

    def apply(self, x):
        return x * self.w


class Overloading:
    def __init__(self):
        self.w = gain(2)

    def __matmul__(self, x):
        return x * self.w


def imports_a_name(x):
    from shared_weights import w

    return x * w


def imports_a_module(x):
    import shared_weights

    return x * shared_weights.w


def matches(holder, x):
    match holder:
        case Slotted(w):
            return x * w


@dataclass(slots=True)
class Slotted:
    w: object


class Dispatching(nn.Layer):
    def forward(self, x):
        return times_the_global(x)


def attribute_of(make, use):
    holder = make()
    return functools.partial(use, holder), lambda: setattr(holder, "w", gain(3))


def item_of(container, key):
    return lambda x: x * container[key], lambda: container.__setitem__(key, gain(3))


def through(wrap, read):
    table = {"w": gain(2)}
    wrapped = wrap(table)
    return lambda x: x * read(wrapped), lambda: table.update(w=gain(3))


def with_w(holder, w):
    holder.w = w
    return holder


def a_module(function):
    module = sys.modules["shared_weights"] = with_w(ModuleType("shared_weights"), gain(2))
    return function, lambda: setattr(module, "w", gain(3))


def a_number_by_name():
    holder = argparse.Namespace(rate=2.0)
    return lambda x: x * getattr(holder, "rate", 1), lambda: setattr(holder, "rate", 3.0)


def a_global(function):
    setter = functools.partial(setattr, sys.modules[__name__], "GAIN")
    setter(gain(2))
    return function, lambda: setter(gain(3))


def a_cell(first, second):
    value = first

    def change():
        nonlocal value
        value = second

    return lambda x: x if value is None else x * value, change


def of_a_model(use, change):
    model = nn.Sequential(nn.Linear(2, 2, bias_attr=False), nn.Sequential(nn.BatchNorm(2))).eval()
    return lambda x: use(model, x), lambda: change(model)


def a_class_attribute():
    class Shared:
        w = gain(2)

    instance = Shared()
    return lambda x: x * instance.w, lambda: setattr(Shared, "w", gain(3))


def a_growing_list():
    layers = []
    return lambda x: functools.reduce(lambda y, f: f(y), layers, x * 1), lambda: layers.append(nn.ReLU())


def a_replaced_layer():
    holder = argparse.Namespace(head=nn.Linear(2, 2))
    return lambda x: holder.head(x), lambda: setattr(holder, "head", nn.Linear(2, 2))


def an_array():
    table = np.ones((3, 2), "float32")
    return lambda x: x * to_tensor(table[1]), lambda: table.fill(5)


def overwritten(read):
    w = gain(2)
    return lambda x: x * read(w), lambda: ops.sgd(w, to_tensor([1, 1], "float32"), lr=0.5)


def recast_behind_an_alias():
    layer = nn.Linear(2, 2)
    return lambda x: x @ layer.weight.detach().astype("float32"), lambda: layer.astype("bfloat16")


SITUATIONS = {
    "global": lambda: a_global(lambda x: x * GAIN),
    "global of a helper": lambda: a_global(lambda x: times_the_global(x)),
    "global of a layer": lambda: a_global(Dispatching()),
    "global behind a decorator": lambda: a_global(amp.auto_cast(False)(times_the_global)),
    "global of a captured function": lambda: a_global(functools.partial(to_static(times_the_global))),
    "global by a computed name": lambda: a_global(lambda x: x * globals()["gain".upper()]),
    "imported inside": lambda: a_module(imports_a_name),
    "module imported inside": lambda: a_module(imports_a_module),
    "operator": lambda: attribute_of(Overloading, lambda holder, x: holder @ x),
    "pattern": lambda: attribute_of(lambda: Slotted(gain(2)), matches),
    "attrgetter": lambda: attribute_of(
        Plain,
        lambda holder, x, get=operator.attrgetter("w"): x * get(holder),
    ),
    "thread's own": lambda: attribute_of(
        lambda: with_w(threading.local(), gain(2)), lambda holder, x: x * holder.w
    ),
    "number by its name": a_number_by_name,
    "read-only mapping": lambda: through(MappingProxyType, lambda proxy: proxy["w"]),
    "view of a dict": lambda: through(dict.values, lambda view: next(iter(view))),
    "method of a dict": lambda: through(lambda table: table.get, lambda get: get("w")),
    "cell": lambda: a_cell(gain(2), gain(3)),
    "cell that was None": lambda: a_cell(None, gain(3)),
    "cell with a number": lambda: a_cell(2.0, 3.0),
    "attribute": lambda: attribute_of(Plain, lambda holder, x: x * holder.w),
    "method": lambda: attribute_of(Plain, lambda holder, x: holder.apply(x)),
    "property": lambda: attribute_of(Plain, lambda holder, x: x * holder.through_a_property),
    "getattr": lambda: attribute_of(Plain, lambda holder, x: x * getattr(holder, "W".lower())),
    "slot": lambda: attribute_of(lambda: Slotted(gain(2)), lambda holder, x: x * holder.w),
    "class attribute": a_class_attribute,
    "list": lambda: item_of([gain(1), gain(2)], 1),
    "dict": lambda: item_of({"w": gain(2)}, "w"),
    "deque": lambda: item_of(deque([gain(2)]), 0),
    "mapping": lambda: item_of(UserDict(w=gain(2)), "w"),
    "growing list": a_growing_list,
    "replaced layer": a_replaced_layer,
    "bias that was None": lambda: of_a_model(
        lambda model, x: ops.linear(x, model[0].weight, model[0].bias),
        lambda model: setattr(model[0], "bias", gain(3)),
    ),
    "nested buffer": lambda: of_a_model(
        lambda model, x: x + model[1][0].running_var,
        lambda model: model[1][0].register_buffer("running_var", to_tensor([2, 3], "float32")),
    ),
    "array": an_array,
    "copy of a parameter": lambda: overwritten(to_tensor),
    "values of a parameter": lambda: overwritten(lambda w: float(w.numpy().sum())),
    "recast": recast_behind_an_alias,
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_a_change_to_what_the_function_reaches_is_followed(situation):
    function, change = SITUATIONS[situation]()
    captured = to_static(function)
    first, program = captured(X), captured.program(X)
    assert captured.program(X) is program
    change()
    assert not np.array_equal(function(X), first)
    same(captured(X), function(X))


def test_an_attribute_of_an_argument_is_followed_and_gets_the_gradient():
    holder, captured = Plain(), to_static(lambda holder, x: holder.apply(x))
    captured(holder, X)
    old, holder.w = holder.w, gain(3)
    captured(holder, X).sum().backward()
    assert (old.grad, holder.w.grad.numpy().tolist()) == (None, [1.5, 2])


def test_counters_logs_and_updates_in_place_cause_no_new_capture():
    holder, log = Plain(), []
    adam = impl.optimizer.Adam(0.1, parameters=[holder.w])

    @to_static
    def train(x):
        log.append(x.shape)
        holder.apply(x).sum().backward()
        adam.step()
        adam.clear_grad()

    for _ in range(3):
        train(X), train(ops.concat(X, X))
        holder.step += 1
    assert log == [(2, 2), (4, 2)]


def test_a_tensor_that_the_function_rebinds_is_refused_and_put_back():
    w = first = gain(2)
    state = {"w": first}

    def rebinding(x):
        nonlocal w
        w = w - x.sum()

    for function in (rebinding, lambda x: state.update(w=state["w"] * x.sum())):
        with pytest.raises(CaptureError, match="set to a traced tensor"):
            to_static(function)(X)
    assert w is first and state == {"w": first}


def test_values_cannot_be_read_after_an_update_that_has_not_run():
    w = gain(2)
    with pytest.raises(CaptureError, match="has not run yet"):
        to_static(lambda g: (ops.sgd(w, g, lr=0.1), to_tensor(w)))(to_tensor([1, 1], "float32"))


def normalised(x):
    a = to_tensor([[1, 5], [2, -3]], "float32")
    ops.group_norm_(a, groups=1, epsilon=3.0)
    return a, x + a.detach()


def with_its_own_statistics(x):
    mean, variance = to_tensor([0, 0], "float32"), to_tensor([1, 1], "float32")
    return ops.batch_norm(x, mean, variance, training=True)


def with_its_own_optimizer(x):
    w = gain(2)
    momentum = impl.optimizer.Momentum(0.1, parameters=[w])
    (w * x).sum().backward()
    momentum.step()
    momentum.clear_grad()
    return (w * 1,)


@pytest.mark.parametrize(
    "function",
    [normalised, with_its_own_statistics, with_its_own_optimizer, lambda x: (to_tensor([1.0, 2]), x * 2)],
)
def test_a_tensor_that_the_function_makes_is_new_in_each_call(function):
    captured, expected = to_static(function), function(X)
    for _ in range(3):
        for ours, theirs in zip(captured(X), expected, strict=True):
            same(ours, theirs)
            ours.numpy()[...] = 9


def test_state_that_the_first_call_makes_or_that_lies_outside_lasts():
    state, memory = {}, np.zeros(2, "float32")

    @to_static
    def descend(g):
        if not state:
            state["w"] = to_tensor([0, 0], "float32")
        ops.sgd(state["w"], g, lr=1.0)
        ops.sgd(impl.Tensor(memory), g, lr=2.0)

    for _ in range(3):
        descend(to_tensor([1, 2], "float32"))
    assert (state["w"].numpy().tolist(), memory.tolist()) == ([-3, -6], [-6, -12])


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.body[0], "bias", gain(1)),
        lambda model: model.body[1].register_buffer("running_mean", to_tensor([1, 1], "float32")),
        lambda model: setattr(model, "body", nn.ReLU()),
    ],
    ids=["parameter", "buffer", "layer"],
)
def test_a_program_refuses_to_run_or_export_a_member_that_was_replaced(change):
    class Model(nn.Layer):
        def __init__(self):
            self.body, self.unused = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm(2)), nn.Linear(2, 2)

        def forward(self, x):
            return self.body(x)

    model = Model().eval()
    with static.program_guard(static.Program()) as program:
        y = model(static.data("x", (2, 2)))
    model.unused, model.note = None, "harmless"
    same(static.Executor().run(program, {"x": X}, [y])[0], model(X))
    change(model)
    with pytest.raises(CaptureError, match="has been replaced"):
        static.Executor().run(program, {"x": X}, [y])
    with pytest.raises(CaptureError, match="has been replaced"):
        static.export(program, "model", fetch_list=[y])


def test_a_loaded_layer_refuses_a_replaced_weight():
    static.export(nn.Linear(2, 2), "model", input_spec=[static.InputSpec((2, 2))])
    loaded = static.load("model")
    loaded.weights[1] = gain(1)
    with pytest.raises(CaptureError, match="has been replaced"):
        loaded(X)
