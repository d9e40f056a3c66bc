"""Optimizers, gradient clipping and learning-rate schedules."""

from .adam import Adam, AdamW
from .adaptive import Adadelta, Adagrad, Adamax, Lion, Muon, NAdam, RAdam, RMSProp
from .base import Optimizer
from .clipping import ClipGradByGlobalNorm
from .descent import SGD, Momentum
from .schedules import CosineAnnealingDecay, LRScheduler, NoamDecay

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "ClipGradByGlobalNorm",
    "CosineAnnealingDecay",
    "LRScheduler",
    "Lion",
    "Momentum",
    "Muon",
    "NAdam",
    "NoamDecay",
    "Optimizer",
    "RAdam",
    "RMSProp",
]
