"""Optimizers, gradient clipping and learning-rate schedules."""

from .adam import Adam, AdamW
from .base import Optimizer
from .clipping import ClipGradByGlobalNorm
from .descent import SGD, Momentum
from .schedules import CosineAnnealingDecay, LRScheduler, NoamDecay

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "ClipGradByGlobalNorm",
    "CosineAnnealingDecay",
    "LRScheduler",
    "Momentum",
    "NoamDecay",
    "Optimizer",
]
