"""On a CPU, stores weights in oneDNN's own layout, which it would otherwise rebuild at every product."""

from typing import Any

import torch


class PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def prepack(model: Any) -> None:
    """Swaps the linear layers in place, with the operators that `torch.compile` uses to freeze weights."""
    if model.device.type != "cpu" or model.dtype != torch.bfloat16 or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    names = [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]
    for name in names:
        model.set_submodule(name, PrepackedLinear(model.get_submodule(name)))
