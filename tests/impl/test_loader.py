import itertools

import numpy as np
import pytest

from opproof.impl import DataLoader, load, save, seed, to_tensor


def epoch_of(loader):
    return [batch.numpy().tolist() for batch in loader]


def shuffled(**options):
    return DataLoader(np.arange(10), **{"batch_size": 4, "shuffle": True, "seed": 5} | options)


def test_batches_come_in_order_with_or_without_the_short_one():
    keeping, dropping = DataLoader(np.arange(5), 2), DataLoader(to_tensor(np.arange(5)), 2, drop_last=True)
    assert (len(keeping), epoch_of(keeping), keeping.epoch) == (3, [[0, 1], [2, 3], [4]], 1)
    assert (len(dropping), epoch_of(dropping), epoch_of(dropping)) == (2, [[0, 1], [2, 3]], [[0, 1], [2, 3]])


def test_the_order_is_a_permutation_that_only_the_seed_and_the_epoch_choose():
    def orders(loader):
        return [tuple(itertools.chain(*epoch_of(loader))) for _ in range(3)]

    expected = orders(shuffled())
    seed(1)
    assert orders(shuffled(batch_size=3)) == expected
    assert len({*expected, *orders(shuffled(seed=6))}) == 6
    assert all(sorted(order) == list(range(10)) for order in expected)


def test_arrays_and_a_dataset_of_samples_give_the_same_aligned_batches(dtype):
    images, labels = np.arange(14).reshape(7, 2).astype(dtype), np.arange(7)
    samples = [(image, int(label)) for image, label in zip(images, labels, strict=True)]
    loaders = [DataLoader(dataset, 3, shuffle=True) for dataset in ((images, labels), samples)]
    for (x, y), (sampled_x, sampled_y) in zip(*loaders, strict=True):
        assert (x.dtype, sampled_x.dtype, sampled_y.dtype) == (dtype, dtype, np.int64)
        assert np.array_equal(x, images[y.numpy()]) and np.array_equal(sampled_x, x)
        assert np.array_equal(sampled_y, y)
        assert not np.shares_memory(x.numpy(), images)


@pytest.mark.parametrize("stop_after", [1, 2, 3, 4, 6])
def test_a_run_resumed_after_any_batch_continues_as_the_uninterrupted_one(stop_after):
    def run(loader):
        while loader.epoch < 3:
            yield from (batch.numpy().tolist() for batch in loader)

    first, second = shuffled(), shuffled(seed=0)
    head = list(itertools.islice(run(first), stop_after))
    save(first.state_dict(), "loader.safetensors")
    second.set_state_dict(load("loader.safetensors"))
    assert head + list(run(second)) == list(run(shuffled()))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"batch_size": 5}, ValueError, "'batch_size' is 5 in the state, but 4"),
        ({"samples": 11}, ValueError, "'samples' is 11"),
        ({"batch": 3}, ValueError, "an epoch has 3 batches"),
        ({"epoch": 1.5}, TypeError, "'epoch' must be an integer"),
        ({"other": 1}, ValueError, "must have the keys"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(change, error, cause):
    loader = shuffled()
    with pytest.raises(error, match=cause):
        loader.set_state_dict(shuffled(seed=9).state_dict() | change)
    assert epoch_of(loader) == epoch_of(shuffled())


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: DataLoader(np.arange(3), 0), ValueError, "batch_size"),
        (lambda: DataLoader(np.arange(3), 4, drop_last=True), ValueError, "3 samples give no batch of 4"),
        (lambda: DataLoader((np.ones(3), np.ones(4))), ValueError, "one length"),
        (lambda: DataLoader(iter([1])), TypeError, "have a length and items"),
        (
            lambda: list(DataLoader([np.ones((3, 2)), np.ones(3)], 2)),
            ValueError,
            "whole arrays go in a tuple",
        ),
        (lambda: list(DataLoader([(1, 2), (1,)], 2)), ValueError, "same number of fields"),
        (lambda: list(DataLoader(["text"])), TypeError, "real numbers"),
    ],
)
def test_an_invalid_dataset_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
