"""`DataParallel` on two ranks. The file runs itself under mpiexec."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opproof import impl
from opproof.impl import DataParallel, SparseRows, amp, nn, static, to_tensor

pytestmark = pytest.mark.full

BATCH = np.random.default_rng(0).normal(size=(8, 3))


def test_two_ranks():
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-m", "mpi4py", __file__]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count(f"{len(SCENES)} scenes") == 2


def linear(seed):
    impl.seed(seed)
    return nn.Linear(3, 2).astype("float64")


def loss_of(model, rows):
    y = model(to_tensor(rows))
    return (y * y).mean()


def two_halves_train_as_the_whole_batch_does(rank):
    whole, half = linear(0), DataParallel(linear(rank))
    assert half.state_dict().keys() == whole.state_dict().keys()
    for model, rows in ((whole, BATCH), (half, BATCH[rank::2])):
        optimizer = impl.optimizer.Adam(0.1, parameters=model.parameters())
        for _ in range(3):
            model.clear_gradients()
            loss_of(model, rows).backward()
            optimizer.step()
    for ours, theirs in zip(half.parameters(), whole.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), rtol=1e-12)
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-12)


def gradients_add_up_alone_under_no_sync(rank):
    model = DataParallel(linear(0))
    with model.no_sync():
        (model.layer.bias * (1.0 + rank)).sum().backward()
    assert model.layer.bias.grad.numpy().tolist() == [1 + rank] * 2
    (model.layer.bias * 10.0).sum().backward()
    assert model.layer.bias.grad.numpy().tolist() == [11.5] * 2
    assert model.layer.weight.grad is None


def a_gradient_of_one_rank_reaches_both_and_sparse_ones_stay_sparse(rank):
    model = DataParallel(nn.Sequential(nn.Embedding(4, 1, sparse=True), nn.Embedding(4, 1)))
    sparse, dense = model.layer.sublayers()
    ids = to_tensor([rank, 3])
    (sparse(ids) + dense(ids) if rank else sparse(ids)).sum().backward()
    assert isinstance(sparse.weight.grad, SparseRows)
    assert sparse.weight.grad.to_dense().numpy().ravel().tolist() == [0.5, 0.5, 0, 1]
    assert dense.weight.grad.numpy().ravel().tolist() == [0, 0.5, 0, 0.5]


def a_mean_in_float16_does_not_overflow_on_the_way(rank):
    model = DataParallel(amp.decorate(nn.Linear(1, 1), level="O2"))
    (model.layer.bias * 60000.0).sum().backward()
    assert model.layer.bias.grad.numpy().tolist() == [60000]


def an_overflow_on_one_rank_skips_the_step_on_both(rank):
    model, own = DataParallel(nn.Linear(1, 1)), impl.Parameter(np.ones(1, np.float32))
    optimizer, scaler = impl.optimizer.SGD(0.1, [*model.parameters(), own]), amp.GradScaler()
    before = model.layer.bias.numpy().copy()
    scaler.scale((model.layer.bias + own * (np.inf if rank else 1.0)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.found_inf and scaler.get_loss_scaling() == 2**15
    assert model.layer.bias.numpy() == before


def what_cannot_work_is_refused_on_both(rank):
    with pytest.raises(ValueError, match="rank 1 differs"):
        DataParallel(nn.Linear(1 + rank, 1))
    with pytest.raises(static.CaptureError, match="DataParallel"):
        static.to_static(DataParallel(linear(0)))(to_tensor(BATCH))


SCENES = (
    two_halves_train_as_the_whole_batch_does,
    gradients_add_up_alone_under_no_sync,
    a_gradient_of_one_rank_reaches_both_and_sparse_ones_stay_sparse,
    a_mean_in_float16_does_not_overflow_on_the_way,
    an_overflow_on_one_rank_skips_the_step_on_both,
    what_cannot_work_is_refused_on_both,
)

if __name__ == "__main__":
    from mpi4py import MPI

    for scene in SCENES:
        scene(MPI.COMM_WORLD.rank)
    print(f"{len(SCENES)} scenes")
