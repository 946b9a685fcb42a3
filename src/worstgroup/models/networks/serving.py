"""The tokenizer or image processor to save with a model, so that it serves what was audited."""

from typing import Any

import numpy as np
import torch
import transformers

from worstgroup.core.errors import warn
from worstgroup.core.types import Floats
from worstgroup.models.networks.agreement import TRIAL_TEXTS, with_harmless_padding
from worstgroup.models.networks.collate import Texts
from worstgroup.models.networks.pretrained import logits_of, token_limit


def settle_padding(module: Any, tokenizer: Any) -> bool:
    """Make the tokenizer pad where a classifier does not notice. False if there is no such side.

    The texts are made up, so that test rows have no say in how a model is trained.
    """

    def run(batch: dict[str, torch.Tensor]) -> Floats:
        placed = {name: part.to(module.device) for name, part in batch.items()}
        with torch.no_grad():
            return logits_of(module, placed).float().cpu().numpy()

    rng = np.random.default_rng(0)
    tokens = (rng.integers(len(tokenizer), size=2 + 2 * i).tolist() for i in range(TRIAL_TEXTS))
    texts = [(tokenizer.decode(each, skip_special_tokens=True),) for each in tokens]
    side = with_harmless_padding(Texts(tokenizer), texts, run).side
    if side is not None:
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = side
    return side is not None


def processor_for(module: Any, *, download: bool) -> Any:
    """From where the module was loaded, or None. The module is in evaluation mode."""
    source, options = module.name_or_path, {"local_files_only": not download}
    options["trust_remote_code"] = False
    if not source:
        return None
    auto: Any = transformers
    try:
        if module.main_input_name == "pixel_values":
            return auto.AutoImageProcessor.from_pretrained(source, backend="pil", **options)
        tokenizer = auto.AutoTokenizer.from_pretrained(source, **options)
    except (OSError, ValueError, ImportError):
        return None
    # With no files to read, transformers makes up a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        return None
    tokenizer.model_max_length = token_limit(module, tokenizer) or tokenizer.model_max_length
    is_classifier = type(module).__name__.endswith("ForSequenceClassification")
    can_pad = None not in (tokenizer.pad_token, getattr(module.config, "pad_token_id", None))
    if is_classifier and can_pad and not settle_padding(module, tokenizer):
        warn(
            f"Padding changes what {type(module).__name__} gives. To get the decisions that were "
            "reported, serve one text at a time."
        )
    return tokenizer
