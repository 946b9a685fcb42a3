"""One batch through a network, giving the features that its head reads."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.core.types import Floats
from worstgroup.neural.heads.layers import Affine, copy_of, put_layer, read_layer
from worstgroup.neural.heads.search import HeadLocation, HeadSearch
from worstgroup.neural.heads.trace import Key, Trace, call, trace
from worstgroup.neural.standalone import summary

_NOT_FINITE = "The model gives NaN or infinity. Check its weights and inputs."


class Extracted(NamedTuple):
    """One batch's features and scores. `is_coarse` says that they were computed in 16 bits."""

    features: Floats
    is_coarse: bool


@dataclass(frozen=True)
class Extractor:
    """Reads features from a module: its head's input at `location`, or else a layer's output."""

    module: nn.Module
    device: torch.device
    bf16: bool = False
    layer: str | None = None
    output: Key = None
    channels_last: bool = False
    location: HeadLocation | None = None

    @property
    def head(self) -> Head | None:
        """With as many outputs as the model has, which may be one."""
        found = self.location
        return None if found is None else Head(_array(found.weight), _array(found.bias))

    def with_head(self, batches: Sequence[Any], *, is_needed: bool) -> "Extractor":
        """Finds the head on some batches. Unless it `is_needed`, this may be a bare backbone."""
        search = self._search(batches)
        with torch.inference_mode():
            found = search.head() if is_needed else search.last_linear()
        if not is_needed and self.layer is not None and (found and found.layers) != (self.layer,):
            return self
        output = None if self.output is None else search.keys()[0]
        return replace(self, location=found, output=output)

    def with_mergeable_head(self, batches: Sequence[Any]) -> "Extractor":
        """The head as a product, if the module would not follow a new layer in its place.

        It may rescale that layer's weight on each call, or pass it more than the features.
        """
        head = self.location
        if head is None or len(head.layers) != 1 or self._follows_layer(head, batches[0]):
            return self
        search = replace(self._search(batches), layer=None)
        with torch.inference_mode():
            product = search.product(head.output)
        if product is None:
            raise InputError(
                f"{type(self.module).__name__} would not follow a change to its layer "
                f"{head.layers[0]!r}, so no repair could be served. Make that a plain "
                "torch.nn.Linear that runs once."
            )
        return replace(self, location=product)

    def on(self, device: torch.device, channels_last: bool) -> "Extractor":
        """Moves the module, in place. Convolutions can be faster with their channels last."""
        for layer in self.module.to(device).modules():
            if channels_last and isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        head = self.location
        head = head and replace(head, weight=head.weight.to(device), bias=head.bias.to(device))
        return replace(self, device=device, channels_last=channels_last, location=head)

    def __call__(self, batch: Any) -> Extracted:
        head = self.location
        run = self._trace(batch, head.layers if head else (), bool(head and head.product))
        is_coarse = self._is_coarse(run)
        with torch.inference_mode():
            features = head.features(run) if head else self._without_head(run)
            if features is not None and not features.isfinite().all():
                raise InputError(_NOT_FINITE)
            if features is None or (head and not head.gives(features, head.scores(run), is_coarse)):
                raise InputError(
                    f"The head of {type(self.module).__name__} gives its scores on the first rows, "
                    "but not on later ones. Remove what follows that head, such as a clamp, or "
                    "name another with layer=."
                )
        return Extracted(_array(features), is_coarse)

    def _search(self, batches: Sequence[Any]) -> HeadSearch:
        if self.layer is not None:
            layers = [name for name, _ in self.module.named_modules() if name][::-1]
            if self.layer not in [*layers, *dict(self.module.named_parameters())]:
                raise unknown_name("layer", self.layer, layers)
        runs = [self._trace(batch, None, True) for batch in batches]
        return HeadSearch(self.module, runs, self._is_coarse(runs[0]), self.layer, self.output)

    def _trace(self, batch: Any, layers: Collection[str] | None, products: bool) -> Trace:
        precision = torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
        with torch.inference_mode(), precision:
            batch = moved(batch, self.device, self.channels_last)
            run = trace(self.module, batch, layers, products=products, watch=self.layer)
        if any(scores.isnan().any() for scores in run.outputs.values()):
            raise InputError(_NOT_FINITE)
        return run

    def _is_coarse(self, run: Trace) -> bool:
        tensors = (*run.outputs.values(), *(each.made for each in run.calls.values()))
        return self.bf16 or any(t.is_floating_point() and t.element_size() < 4 for t in tensors)

    @torch.no_grad()
    def _follows_layer(self, head: HeadLocation, batch: Any) -> bool:
        name, generator = head.layers[0], torch.Generator().manual_seed(0)
        old = read_layer(self.module.get_submodule(name), head.weight.shape[1])
        assert old is not None
        weight = torch.randn(old.weight.shape, generator=generator) * float(old.weight.abs().max())
        bias = torch.randn(len(weight), generator=generator)
        new, like = Affine(weight, bias, old.is_cosine), head.weight
        scale = float(head.weight.norm() / old.weight.float().norm())
        try:
            copy = copy_of(self.module, share_weights=True)
        except (TypeError, RuntimeError):
            return True  # nor can it be merged into, which is said then
        changed = replace(head, weight=scale * weight.to(like), bias=scale * bias.to(like))
        try:
            tried = replace(self, module=put_layer(copy, name, new), location=changed)(batch)
        except (InputError, TypeError, AttributeError, RuntimeError):
            return False
        before = torch.from_numpy(self(batch).features)
        return torch.allclose(torch.from_numpy(tried.features), before, rtol=1e-2, atol=1e-3)

    def _without_head(self, run: Trace) -> Tensor:
        if self.layer is not None:
            run = Trace(run.batch, run.watched)
        outputs = run.outputs
        if self.layer is None and self.output is not None:
            return outputs[self.output].flatten(1)
        if "logits" not in outputs and outputs.keys() & {"last_hidden_state", "pooler_output"}:
            return summary(outputs.get("last_hidden_state"), outputs.get("pooler_output"), run.mask)
        if not outputs or (isinstance(run.output, Mapping) and "logits" not in outputs):
            raise InputError(
                f"The model gives {listing(outputs) or 'no tensor'}, but no logits or hidden "
                "state. Name the features with output= or layer=."
            )
        first = outputs.get("logits", next(iter(outputs.values())))
        is_inner = self.layer is not None and first.ndim > 2
        return summary(first, None, run.mask) if is_inner else first.flatten(1)


def moved(batch: Any, device: torch.device, channels_last: bool = False) -> Any:
    """A batch with every tensor on the device, however deep in dicts, lists and tuples."""
    if isinstance(batch, Mapping):
        return {name: moved(part, device, channels_last) for name, part in batch.items()}
    if isinstance(batch, tuple | list):
        make = getattr(batch, "_make", type(batch))  # a named tuple has its own way
        return make(moved(part, device, channels_last) for part in batch)
    if not isinstance(batch, Tensor):
        return batch
    layout = torch.channels_last if channels_last and batch.ndim == 4 else torch.preserve_format
    return batch.to(device, memory_format=layout)


def logits_of(module: nn.Module, batch: Any) -> Tensor:
    """The class scores: bare, a tuple's first item, or named as transformers names them."""
    output = call(module, batch)
    if isinstance(output, Mapping) and "logits" not in output:
        raise InputError(f"The model gives {listing(output)}. Name its class scores 'logits'.")
    key = "logits" if isinstance(output, Mapping) else 0
    logits: Tensor = output if isinstance(output, Tensor) else output[key]
    return logits


def head_layers(module: nn.Module) -> list[nn.Linear]:
    """The last linear layer; of a distilled model, the two that it averages."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError(f"{type(module).__name__} has no torch.nn.Linear layer to be its head.")
    return layers[-2:] if type(module).__name__.endswith("WithTeacher") else layers[-1:]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[nn.Module]:
    """Each layer gets its own mode back afterwards."""
    modes = {layer: layer.training for layer in module.modules()}
    try:
        yield module.eval()
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def choose_device(name: str | None) -> torch.device:
    if name is None:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Torch cannot use the device {name!r} here. Leave it out to use the best one."
        ) from error


def digest_tensors(values: Iterable[Any]) -> str:
    """A digest of tensors of any type and device, and of the repr of what stands among them."""
    state = hashlib.sha256()
    for value in values:
        if isinstance(value, Tensor):
            state.update(repr((value.shape, value.dtype)).encode())
            state.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        else:
            state.update(repr(value).encode())
    return state.hexdigest()


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().float().cpu().numpy()
