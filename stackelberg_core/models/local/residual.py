"""Reads and adds to the residual stream between a model's blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from stackelberg_core.errors import UserError
from stackelberg_core.models.local.fusion import PrepackedGatedMLP


@dataclass(frozen=True, eq=False)
class Offsets:
    key: bytes
    layers: frozenset[int]  # those in which `values` is not zero
    values: torch.Tensor  # [layers, width], on the model's device


class Residual:
    """Hooks exist only while they are needed, so a pass with no steering is the model's own."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._read: list[list[torch.Tensor]] | None = None

    @cached_property
    def blocks(self) -> nn.ModuleList:
        for module in self._model.get_decoder().modules():
            if isinstance(module, nn.ModuleList):
                return module
        raise UserError(f"A {type(self._model).__name__} has no list of blocks, and so cannot be steered.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), self._model.config.get_text_config(decoder=True).hidden_size

    @contextmanager
    def recording(self) -> Iterator[list[list[torch.Tensor]]]:
        """For each layer, the wanted states of each pass, [wanted, width]."""
        self._read = [[] for _ in self.blocks]
        try:
            yield self._read
        finally:
            self._read = None

    def ending_with(self, wanted: torch.Tensor) -> AbstractContextManager[None]:
        """Nothing reads what the last block makes of the other tokens, so they skip its feed-forward layers."""
        mlp = getattr(self.blocks[-1], "mlp", None)
        if not (mlp and (hasattr(mlp, "down_proj") or isinstance(mlp, PrepackedGatedMLP))):
            return nullcontext()  # another kind may take or return more than states

        def forward(states: torch.Tensor) -> torch.Tensor:
            made = type(mlp).forward(mlp, states[:, wanted]) if len(wanted) else states[:, wanted]
            return torch.zeros_like(states).index_copy_(1, wanted, made)

        return running_instead([mlp], forward)

    @contextmanager
    def passing(self, offsets: Sequence[Offsets | None], row: torch.Tensor, wanted: Any) -> Iterator[None]:
        """`row` is each state's index in `offsets`, and broadcasts to [batch, tokens]. `wanted` indexes those axes."""
        with ExitStack() as hooks:

            def hook(layer: int, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
                hooks.enter_context(self.blocks[layer].register_forward_hook(partial(_on_states, change)))

            if used := [each for each in dict.fromkeys(offsets) if each]:
                table = torch.stack([torch.zeros_like(used[0].values), *(each.values for each in used)], dim=1)
                place = {each: at for at, each in enumerate([None, *used])}
                index = row.new_tensor([place[each] for each in offsets])[row]
                for layer in frozenset().union(*(each.layers for each in used)):
                    hook(layer, partial(_added, table[layer], index))
            for layer, kept in enumerate(self._read or ()):
                hook(layer, partial(_kept, kept, wanted))
            yield


@contextmanager
def running_instead(modules: Iterable[nn.Module], forward: Callable[..., torch.Tensor]) -> Iterator[None]:
    """The modules' hooks still run."""
    with ExitStack() as undoing:
        for module in modules:
            vars(module)["forward"] = forward
            undoing.callback(delattr, module, "forward")
        yield


def _on_states(change: Callable[[torch.Tensor], torch.Tensor], _block: Any, _inputs: Any, output: Any) -> Any:
    return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)


def _added(table: torch.Tensor, index: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    return states + table[index]


def _kept(kept: list[torch.Tensor], wanted: Any, states: torch.Tensor) -> torch.Tensor:
    kept.append(states[wanted].to("cpu", torch.float32, copy=True))
    return states
