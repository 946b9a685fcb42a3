"""A sentence-transformers folder, read from its own files, so that it needs no other package."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.neural.checkpoint import Checkpoint
from worstgroup.neural.pretrained import token_limit
from worstgroup.neural.standalone import Encoder, Texts

# Older folders have one flag a mode, and join the modes in this order.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def is_sentence_model(checkpoint: Checkpoint) -> bool:
    return any(_kind(part) == "Pooling" for part in checkpoint.read_json("modules.json") or ())


def sentence_encoder(
    checkpoint: Checkpoint, network: Any, texts: Texts, max_length: int | None
) -> tuple[Encoder, Texts]:
    """With its own pooling, dense layers, normalisation, default prompt and length.

    A limit that the user gave, or a template, stands in place of the model's.
    """
    name, (first, pooler, *later) = checkpoint.name, checkpoint.read_json("modules.json")
    if (_kind(first), first["path"], _kind(pooler)) != ("Transformer", "", "Pooling"):
        raise _refusal(name, "does not begin with a transformer and its pooling")
    pooling = _config(checkpoint, pooler)
    own = checkpoint.read_json("sentence_bert_config.json") or {}
    if limit := own.get("max_seq_length"):  # which overrules the tokenizer's, in that library too
        texts.processor.model_max_length = token_limit(network, max_length or limit)
    general = checkpoint.read_json("config_sentence_transformers.json") or {}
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
        raise _refusal(name, "truncates its embeddings")
    encoder = Encoder(network, modes, *_steps(checkpoint, later))
    return encoder, replace(texts, template=template, is_lowered=bool(own.get("do_lower_case")))


def _steps(checkpoint: Checkpoint, parts: list[Any]) -> tuple[list[str], dict[str, Tensor]]:
    steps: list[str] = []
    layers: dict[str, Tensor] = {}
    for part in parts:
        if _kind(part) == "Normalize":
            steps.append("normalize")
        elif _kind(part) == "Dense":
            config = _config(checkpoint, part)
            package, _, activation = config["activation_function"].rpartition(".")
            is_known = package.startswith("torch.nn") and hasattr(nn, activation)
            if config.get("use_residual") or not is_known:
                raise _refusal(checkpoint.name, "has a dense layer of its own kind")
            files = (
                f"{part['path']}/{file}" for file in ("model.safetensors", "pytorch_model.bin")
            )
            for key, tensor in checkpoint.read_tensors(*files).items():
                layers[f"{key.removeprefix('linear.')}_{len(steps)}"] = tensor.float()
            steps += ["linear", activation]
        elif _kind(part) != "Dropout":
            raise _refusal(checkpoint.name, f"has the step {_kind(part)}")
    return steps, layers


def _kind(part: dict[str, str]) -> str:
    package, _, kind = part["type"].rpartition(".")
    return kind if package.startswith("sentence_transformers") else part["type"]


def _config(checkpoint: Checkpoint, part: dict[str, str]) -> dict[str, Any]:
    if (config := checkpoint.read_json(file := f"{part['path']}/config.json")) is None:
        raise InputError(f"{checkpoint.name} has no {file}. Save the whole model again.")
    return dict(config)


def _refusal(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} {cause}, which is not reproduced here. Embed the texts with "
        "sentence-transformers, and pass those embeddings as the features."
    )
