"""A sentence-transformers folder, read from its own files, so that it needs no other package."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.neural.checkpoint import find_file
from worstgroup.neural.collate import Texts
from worstgroup.neural.standalone import Encoder

# Older folders have one flag a mode, and join the modes in this order.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def is_sentence_model(name: str) -> bool:
    return any(_kind(part) == "Pooling" for part in _read(name, "modules.json") or ())


def sentence_encoder(
    name: str, network: Any, texts: Texts, *, has_limit: bool, allow_pickle: bool
) -> tuple[Encoder, Texts]:
    """With its own pooling, dense layers, normalisation, default prompt and length.

    A limit that the user gave, or a template, stands in place of the model's.
    """
    first, pooler, *later = _read(name, "modules.json")
    if (_kind(first), first["path"], _kind(pooler)) != ("Transformer", "", "Pooling"):
        raise _refusal(name, "does not begin with a transformer and its pooling")
    own, pooling = _read(name, "sentence_bert_config.json") or {}, _config(name, pooler)
    if own.get("max_seq_length") and not has_limit:
        limit = min(own["max_seq_length"], texts.processor.model_max_length)
        texts.processor.model_max_length = limit
    general = _read(name, "config_sentence_transformers.json") or {}
    prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name"))
    template = texts.template or (f"{prompt}{{text}}" if prompt else None)
    if template is not None and not pooling.get("include_prompt", True):
        raise _refusal(name, "leaves its prompt out of the pooling")
    modes = pooling.get("pooling_mode") or [
        mode for flag, mode in _MODES.items() if pooling.get(f"pooling_mode_{flag}")
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= set(_MODES.values()):
        raise _refusal(name, f"pools by {modes}")
    if general.get("truncate_dim"):
        raise _refusal(name, "cuts its embeddings short")
    encoder = Encoder(network, modes, *_steps(name, later, allow_pickle))
    return encoder, replace(texts, template=template, is_lowered=bool(own.get("do_lower_case")))


def _steps(name: str, parts: list[Any], allow_pickle: bool) -> tuple[list[str], dict[str, Tensor]]:
    steps: list[str] = []
    layers: dict[str, Tensor] = {}
    for part in parts:
        if _kind(part) == "Normalize":
            steps.append("normalize")
        elif _kind(part) == "Dense":
            config = _config(name, part)
            package, _, activation = config["activation_function"].rpartition(".")
            is_known = package.startswith("torch.nn") and hasattr(nn, activation)
            if config.get("use_residual") or not is_known:
                raise _refusal(name, "has a dense layer of its own kind")
            for key, tensor in _weights(name, part["path"], allow_pickle).items():
                layers[f"{key.removeprefix('linear.')}_{len(steps)}"] = tensor.float()
            steps += ["linear", activation]
        elif _kind(part) != "Dropout":
            raise _refusal(name, f"has the step {_kind(part)}")
    return steps, layers


def _weights(name: str, folder: str, allow_pickle: bool) -> dict[str, Tensor]:
    if file := find_file(name, f"{folder}/model.safetensors"):
        return load_file(file)
    if allow_pickle and (file := find_file(name, f"{folder}/pytorch_model.bin")):
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    raise InputError(
        f"{name} has no {folder}/model.safetensors. If it keeps that layer in a pickle that you "
        "trust, pass --allow-pickle (allow_pickle=True in Python)."
    )


def _kind(part: dict[str, str]) -> str:
    package, _, kind = part["type"].rpartition(".")
    return kind if package.startswith("sentence_transformers") else part["type"]


def _config(name: str, part: dict[str, str]) -> dict[str, Any]:
    if (config := _read(name, f"{part['path']}/config.json")) is None:
        raise InputError(f"{name} has no {part['path']}/config.json. Save the whole model again.")
    return dict(config)


def _read(name: str, file: str) -> Any:
    return json.loads(Path(found).read_bytes()) if (found := find_file(name, file)) else None


def _refusal(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} {cause}, which is not reproduced here. Embed the texts with "
        "sentence-transformers, and pass those embeddings as the features."
    )
