"""The paper's Charbonnier loss as a Caffe Python layer. It needs only pycaffe and NumPy, on Python 3.6 or later.

    layer {
      name: "loss" type: "Python" bottom: "prediction" bottom: "label" top: "loss" loss_weight: 1
      python_param { module: "charbonnier" layer: "CharbonnierLoss" param_str: "0.001" }
    }

`param_str` is xi. Without `loss_weight`, Caffe silently gives the weights no gradient.
"""

from typing import Any, Sequence

import caffe
import numpy as np


class CharbonnierLoss(caffe.Layer):  # type: ignore[misc]
    """The sum over pixels of sqrt((prediction - label)^2 + xi^2), divided by the batch size."""

    def setup(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Parse xi. Raises ValueError unless it is positive and the layer has 2 bottoms and 1 top."""
        if len(bottom) != 2 or len(top) != 1:
            raise ValueError(f"CharbonnierLoss needs 2 bottoms and 1 top, not {len(bottom)} and {len(top)}")
        self.xi = float(self.param_str or 1e-3)
        if not self.xi > 0:
            raise ValueError(f"CharbonnierLoss needs xi above 0, not {self.xi}")

    def reshape(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Make the top a single value. Raises ValueError if the bottoms differ in shape."""
        prediction_shape = bottom[0].data.shape
        label_shape = bottom[1].data.shape
        if prediction_shape != label_shape:
            raise ValueError(f"CharbonnierLoss got a prediction of {prediction_shape} and a label of {label_shape}")
        top[0].reshape(1)

    def forward(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Compute the loss."""
        self.error = bottom[0].data - bottom[1].data
        self.penalty = np.sqrt(self.error**2 + self.xi**2)
        top[0].data[0] = self.penalty.sum(dtype=np.float64) / len(self.error)

    def backward(self, top: Sequence[Any], propagate_down: Sequence[bool], bottom: Sequence[Any]) -> None:
        """Compute the gradients of the prediction and the label."""
        gradient = self.error / self.penalty * (top[0].diff[0] / len(self.error))  # the top's diff is the loss weight
        for index, sign in enumerate((1, -1)):
            if propagate_down[index]:
                bottom[index].diff[...] = sign * gradient
