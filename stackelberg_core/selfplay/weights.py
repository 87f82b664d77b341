"""Groups of tensors and a JSON record, in one safetensors file."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import Tensor

from stackelberg_core.errors import UserError
from stackelberg_core.models.tensor_files import notes_of, stamped

Groups = dict[str, dict[str, Tensor]]


def pack(groups: Mapping[str, Mapping[str, Tensor]], record: Any) -> bytes:
    flat = {f"{group}:{name}": t.cpu().contiguous() for group, own in groups.items() for name, t in own.items()}
    return safetensors.torch.save(flat, stamped({"record": json.dumps(record)}))


def unpack(content: bytes, where: object) -> tuple[Groups, Any]:
    groups: Groups = {}
    try:
        record = json.loads(notes_of(content)["record"])
        for key, tensor in safetensors.torch.load(content).items():
            group, name = key.split(":")
            groups.setdefault(group, {})[name] = tensor
    except (ValueError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {where}: {error}") from None
    return groups, record
