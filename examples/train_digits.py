"""Train a small ResNet on 8×8 handwritten digits, in full or mixed precision.

    python examples/train_digits.py --level O2 --dtype bfloat16 --checkpoint digits.safetensors

The data comes with scikit-learn. It is a copy of the test set of "Optical Recognition of Handwritten Digits"
in the UCI Machine Learning Repository, by E. Alpaydin.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from opproof import impl
from opproof.impl import Tensor, amp, nn, ops
from opproof.impl.optimizer import CosineAnnealingDecay, Momentum

EPOCHS = 10
BATCH_SIZE = 32
LEARNING_RATE = 0.05
MOMENTUM = 0.9
WEIGHT_DECAY = 5e-4
HALF_TYPES = ("float16", "bfloat16")

Split = tuple[NDArray[np.floating], NDArray[np.integer]]


def split_digits(dtype: str, seed: int) -> tuple[Split, Split]:
    """Images in [0, 1] with their labels: three quarters for training, and the rest held out."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(dtype)
    train, test = train_test_split(
        np.arange(len(images)), test_size=0.25, stratify=digits.target, random_state=seed
    )
    return (images[train], digits.target[train]), (images[test], digits.target[test])


class Training:
    """Without a `level`, everything has `dtype`. With one, `dtype` is the half type that autocast uses."""

    def __init__(self, level: str | None, dtype: str, epochs: int = EPOCHS, seed: int = 0) -> None:
        self.recipe = {"level": level, "dtype": dtype, "epochs": epochs, "seed": seed}
        full = "float32" if level else dtype
        train_set, self.test_set = split_digits(full, seed)
        self.loader = impl.DataLoader(train_set, BATCH_SIZE, shuffle=True, drop_last=True, seed=seed)

        impl.seed(seed)
        self.model = nn.ResNet((1, 1), (16, 32), num_classes=10, in_channels=1, small_images=True, dtype=full)
        self.schedule = CosineAnnealingDecay(LEARNING_RATE, T_max=epochs * len(self.loader))
        self.optimizer = Momentum(
            self.schedule, MOMENTUM, self.model.parameters(), use_nesterov=True, weight_decay=WEIGHT_DECAY
        )

        if level:
            amp.decorate(self.model, self.optimizer, level=level, dtype=dtype)
        self.precision = amp.auto_cast(level=level, dtype=dtype) if level else amp.auto_cast(False)
        self.scaler = amp.GradScaler(enable=dtype == "float16")  # bfloat16 has the range of float32

        self.parts = {name: getattr(self, name) for name in ("model", "optimizer", "scaler", "loader")}

    def step(self, images: Tensor, labels: Tensor) -> float:
        with self.precision:
            loss = ops.cross_entropy(self.model(images), labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        self.schedule.step()
        return float(loss)

    def epoch(self) -> list[float]:
        self.model.train()
        return [self.step(images, labels) for images, labels in self.loader]

    def accuracy(self) -> float:
        images, labels = self.test_set
        with impl.no_grad(), self.precision:
            logits = self.model.eval()(Tensor(images))
        return float(np.mean(ops.argmax(logits, axis=1).numpy() == labels))

    def save(self, path: Path) -> None:
        states = {name: part.state_dict() for name, part in self.parts.items()}
        impl.save({"recipe": self.recipe, **states}, path)

    def resume(self, path: Path) -> None:
        if (saved := impl.load(path).get("recipe")) != self.recipe:
            raise impl.CheckpointError(f"{path} was trained with {saved}, not {self.recipe}")
        impl.restore(path, **self.parts)


def main(arguments: list[str] | None = None) -> Training:
    parser = argparse.ArgumentParser(description="Train a small ResNet on handwritten digits.")
    parser.add_argument("--level", choices=("O1", "O2"), help="train in mixed precision")
    parser.add_argument(
        "--dtype", choices=("float64", "float32", *HALF_TYPES), help="default: float32; float16 with --level"
    )
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seed", type=int, default=0, help="fixes the split, the weights and the batches")
    parser.add_argument("--checkpoint", type=Path, help="where to save after each epoch")
    parser.add_argument("--resume", action="store_true", help="continue from --checkpoint")
    options = parser.parse_args(arguments)
    dtype = options.dtype or ("float16" if options.level else "float32")
    if (dtype in HALF_TYPES) != bool(options.level):
        parser.error("--level needs --dtype float16 or bfloat16, and they need a --level")
    if options.epochs < 1 or not 0 <= options.seed < 2**32:
        parser.error("--epochs must be at least 1, and --seed must lie in [0, 2**32)")
    if options.resume and not options.checkpoint:
        parser.error("--resume needs --checkpoint")
    if options.checkpoint and not options.checkpoint.parent.is_dir():
        parser.error(f"the folder of --checkpoint {options.checkpoint} does not exist")

    training = Training(options.level, dtype, options.epochs, options.seed)
    if options.resume:
        try:
            training.resume(options.checkpoint)
        except (impl.CheckpointError, OSError) as error:
            parser.error(f"cannot resume: {error}")
    while training.loader.epoch < options.epochs:
        losses = training.epoch()
        print(f"epoch {training.loader.epoch:2}: mean loss {np.mean(losses):.4f}")
        if options.checkpoint:
            training.save(options.checkpoint)
    print(f"test accuracy: {training.accuracy():.2%}")
    return training


if __name__ == "__main__":
    main()
