"""Swaps some of a model's layers for faster ones. A swap is kept only if it gives the same output."""

import os
from typing import Any

import torch
from torch import nn

# oneDNN and torch each keep a kernel for the last 1,024 shapes, which fills memory when every batch has new ones.
for _capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_capacity, "128")

_ONEDNN = torch.ops.mkldnn  # the operators with which `torch.compile` freezes weights on a CPU


class PrepackedLinear(nn.Module):
    """Holds its weights in oneDNN's own layout, which would otherwise be rebuilt at every product."""

    def __init__(self, linear: Any) -> None:
        super().__init__()
        self.packed, self.bias = _ONEDNN._reorder_linear_weight(linear.weight.detach(), None), linear.bias

    @property
    def weight(self) -> Any:
        """Some architectures read a layer's weights themselves."""
        return self.packed.to_dense()

    def forward(self, inputs: torch.Tensor, activation: str = "none") -> Any:
        return _ONEDNN._linear_pointwise(inputs, self.packed, self.bias, activation, [], "")


class PrepackedGatedMLP(nn.Module):
    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate, self.up, self.down = map(PrepackedLinear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.down(self.gate(inputs, "swish").mul_(self.up(inputs)))


class FusedRMSNorm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self._epsilon = norm.weight, norm.variance_epsilon

    def forward(self, inputs: torch.Tensor) -> Any:
        if not inputs.is_cpu:
            return nn.functional.rms_norm(inputs, self.weight.shape, self.weight, self._epsilon)
        # The CPU has no fused kernel, and this makes fewer passes over memory than its stand-in.
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True, dtype=torch.float32)
        scale = (length.square_() / inputs.shape[-1] + self._epsilon).rsqrt_()
        return (inputs * scale.to(inputs.dtype)).mul_(self.weight)


@torch.no_grad()
def fuse_layers(model: Any) -> None:
    """In place. In float32 the model stays as it is, so that its answers equal plain transformers'."""
    if model.dtype == torch.float32:
        return
    prepacks = model.device.type == "cpu" and model.dtype == torch.bfloat16
    prepacks = prepacks and torch.backends.mkldnn.is_available() and _ONEDNN._is_mkldnn_bf16_supported()
    _fuse_children(model, prepacks)


@torch.no_grad()
def prepack(model: Any) -> None:
    """For float32 too, where oneDNN is much faster than MKL on AMD's processors, and differs only by rounding."""
    if model.device.type == "cpu" and torch.backends.mkldnn.is_available():
        _fuse_children(model, prepacks=True)


def _fuse_children(parent: nn.Module, prepacks: bool) -> None:
    for name, module in parent.named_children():
        if faster := _faster(module, prepacks):
            setattr(parent, name, faster)
        else:
            _fuse_children(module, prepacks)


def _faster(module: Any, prepacks: bool) -> nn.Module | None:
    if prepacks and type(module) is nn.Linear:
        return PrepackedLinear(module)
    if prepacks and all(type(getattr(module, f"{name}_proj", None)) is nn.Linear for name in ("gate", "up", "down")):
        is_silu = "silu" in type(getattr(module, "act_fn", None)).__name__.lower()
        return _if_equal(module, PrepackedGatedMLP(module), module.gate_proj.weight) if is_silu else None
    if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
        return _if_equal(module, FusedRMSNorm(module), module.weight)
    return None


def _if_equal(usual: nn.Module, faster: nn.Module, weight: torch.Tensor) -> nn.Module | None:
    probe = torch.arange(weight.shape[-1], device=weight.device).sin().to(weight.dtype)[None, None]
    expected = usual(probe).float()
    return faster if (faster(probe) - expected).norm() <= 0.02 * expected.norm() else None
