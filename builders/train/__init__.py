"""Optimizers, with the names and defaults of TensorFlow 1's `tf.train`."""

from builders.train.optimizer import Optimizer
from builders.train.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdaMaxOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from builders.train.target import Target

__all__ = [
    "AdaMaxOptimizer",
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "FtrlOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "RMSPropOptimizer",
    "Target",
]
