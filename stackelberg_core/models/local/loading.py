"""Loads weights onto the best device, in the fastest sound precision."""

from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from stackelberg_core.errors import ModelError


def pick_device(name: str = "auto") -> torch.device:
    if name != "auto":
        return torch.device(name)
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def pick_dtype(device: torch.device, name: str = "auto") -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Never float16, which overflows in some models."""
    if name != "auto":
        chosen: torch.dtype = getattr(torch, name)
        return chosen
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def default_cache_bytes(model: Any) -> int:
    if model.device.type == "cuda":
        return int(0.4 * torch.cuda.mem_get_info(model.device)[0])
    return max(2**30, int(model.get_memory_footprint()) // 2)


def load_pretrained(name: str, auto_class: Any, **options: Any) -> Any:
    """`from_pretrained`, quietly, with a failure put as a mistake that the user can mend."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise ModelError(f"Cannot load hf:{name}. Check the model's name or folder. {reason}") from error


def load_language_model(name: str, device: str = "auto", dtype: str = "auto") -> tuple[Any, Any]:
    """The model, ready for inference, and its tokenizer."""
    where = pick_device(device)
    separate = load_pretrained(name, AutoConfig).is_encoder_decoder
    auto_class = AutoModelForSeq2SeqLM if separate else AutoModelForCausalLM
    model = load_pretrained(name, auto_class, dtype=pick_dtype(where, dtype))
    return model.to(where).eval(), load_pretrained(name, AutoTokenizer)
