"""A network that is given by its name or folder, of any kind, ready for raw rows."""

from dataclasses import replace
from functools import partial

from worstgroup.core.errors import InputError
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.neural.checkpoint import Checkpoint
from worstgroup.neural.encoders.prompted import read_prompted
from worstgroup.neural.encoders.sentence import is_sentence_model, sentence_encoder
from worstgroup.neural.encoders.zero_shot import image_head, text_head
from worstgroup.neural.image_text import ImageText
from worstgroup.neural.pretrained import LoadedNetwork, read_pretrained
from worstgroup.neural.standalone import Encoder, Texts


def read_named(checkpoint: Checkpoint, spec: NetworkSpec) -> LoadedNetwork:
    """On the CPU. Without a classifier of its own, its module is an Encoder."""
    prompts = [[words for own, words in spec.prompts if own == name] for name in dict(spec.prompts)]
    if spec.answers:
        return read_prompted(checkpoint, spec)
    if prompts and spec.kind == "image":
        model = ImageText(spec.model, allow_pickle=checkpoint.allow_pickle, device="cpu")
        encoder = Encoder(model.module, ["image"], ["normalize"])
        return LoadedNetwork(encoder, model.collate, partial(image_head, model, prompts))
    loaded = read_pretrained(checkpoint, spec.kind, None, spec.max_length)
    network = loaded.module
    if "Classification" in type(network).__name__:
        if prompts or spec.template is not None or spec.pooling == "mean":
            raise InputError(
                f"{spec.model} is a classifier, so prompts, a template and pooling have no effect. "
                "Leave them out."
            )
        return loaded
    has_pooler = getattr(network, "pooler", True) is not None
    encoder = Encoder(network, ["summary" if has_pooler else "summary without pooler"])
    if not isinstance(loaded.collate, Texts):
        return LoadedNetwork(encoder, loaded.collate)
    texts = replace(loaded.collate, template=spec.template)
    if spec.pooling != "mean" and is_sentence_model(checkpoint):
        encoder, texts = sentence_encoder(checkpoint, network, texts, spec.max_length)
    make_head = (lambda *_: text_head(encoder, texts, prompts)) if prompts else None
    return LoadedNetwork(encoder, texts, make_head)
