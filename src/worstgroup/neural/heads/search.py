"""Find the head: the linear map that, on real rows, gives the module's own scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.neural.heads.layers import is_plain, read_layer
from worstgroup.neural.heads.trace import Call, Key, Trace

# Rounding error allowed in a logit, as a share of the sizes of the terms that it sums.
_TOLERANCE, _COARSE_TOLERANCE = 1e-3, 2**-6
# A gentle curve looks straight to a head that is fitted or read off, so that must fit more closely.
_FITTED_TOLERANCE = 2e-5
_LAST_LAYERS = 12


@dataclass(frozen=True)
class HeadLocation:
    """Where the features are read, and the head that turns them into the scores at `output`.

    They are the inputs of `layers`, side by side, or else of the `product` that is so many from
    the end. The head holds any temperature.
    """

    output: Key
    weight: Tensor
    bias: Tensor
    layers: tuple[str, ...] = ()
    product: int = 0
    is_cosine: bool = False

    def features(self, run: Trace) -> Tensor | None:
        """None if this run took another way through the module."""
        if self.product:
            calls = list(run.products)[-self.product :][:1]
        else:
            calls = [run.calls[name] for name in self.layers if name in run.calls]
        scores = self.scores(run)
        if scores is None or len(calls) != max(len(self.layers), 1):
            return None
        inputs = [_scored_token(c, scores, run) if c.given.ndim == 3 else c.given for c in calls]
        if any(each is None or len(each) != len(scores) for each in inputs):
            return None
        features = torch.cat([each.float() for each in inputs if each is not None], dim=1)
        if features.shape[1] != self.weight.shape[1]:
            return None
        return functional.normalize(features) if self.is_cosine else features

    def scores(self, run: Trace) -> Tensor | None:
        scores, outputs = run.outputs.get(self.output), len(self.weight)
        is_shaped = scores is not None and scores.numel() % outputs == 0
        return scores.reshape(-1, outputs).float() if scores is not None and is_shaped else None

    def gives(
        self, features: Tensor, scores: Tensor | None, is_coarse: bool, slack: float = _TOLERANCE
    ) -> bool:
        """Whether it turns these features into these scores, but for rounding."""
        if scores is None:
            return False
        gap = _centred(features @ self.weight.T + self.bias - scores)
        size = (features.abs() @ self.weight.abs().T + self.bias.abs()).amax(dim=1, keepdim=True)
        allowed = size * (_COARSE_TOLERANCE if is_coarse else slack) + 1e-6
        return bool((gap.abs() <= allowed).all())


@dataclass(frozen=True)
class HeadSearch:
    """The search for a head in the first batches' `runs`, guided by any `layer` and `output`."""

    module: nn.Module
    runs: Sequence[Trace]
    is_coarse: bool
    layer: str | None = None
    output: Key = None

    def head(self) -> HeadLocation:
        """The one head among the module's outputs."""
        heads = [head for key in self.keys() if (head := self._behind(key)) is not None]
        # A module that returns its features as well may compute those by a linear layer too.
        heads = [head for head in heads if not any(self._feeds(head, other) for other in heads)]
        if not heads:
            raise self._refusal()
        if len(heads) > 1:
            raise InputError(
                f"The outputs {listing(head.output for head in heads)} of "
                f"{type(self.module).__name__} each have a head. Name the one that decides, with "
                "output=."
            )
        return heads[0]

    def last_linear(self) -> HeadLocation | None:
        """For a module that need have no head: only the plainest one counts."""
        for key in self.keys()[:1]:
            return next(filter(self._holds, self._of_layers(key, self._plain()[-1:])), None)
        return None

    def keys(self) -> list[Key]:
        """The outputs that may be the scores."""
        run = self.runs[0]
        keys = list(run.outputs)
        if self.output is None:
            return ["logits"] if "logits" in keys and self.layer is None else keys
        if self.output in keys:
            return [self.output]
        if isinstance(self.output, int) and -len(keys) <= self.output < len(keys):
            return [keys[self.output]]
        if keys == [None]:
            raise InputError("The module gives one tensor, so output= has no effect. Leave it out.")
        raise unknown_name("output", self.output, map(str, keys))

    def _refusal(self) -> InputError:
        run, name = self.runs[0], type(self.module).__name__
        ran = [each for each in run.calls if each and self._has_weights(each)][::-1]
        where = "a linear or cosine layer" if self.layer is None else f"the layer {self.layer!r}"
        outputs = "" if list(run.outputs) == [None] else f" Its outputs are {listing(run.outputs)}."
        layers = f" Its last layers are {listing(ran, _LAST_LAYERS)}." if ran else ""
        return InputError(
            f"The output of {name} is not that of {where}, with or without a temperature."
            f"{outputs}{layers} Choose with output= or layer=, or remove what follows the head, "
            "such as a softmax. For a backbone with no classifier, pass head=False (--no-head)."
        )

    def product(self, key: Key) -> HeadLocation | None:
        for count, call in enumerate(reversed(self.runs[0].products), 1):
            weight = call.made.float().clone()
            head = HeadLocation(key, weight, weight.new_zeros(len(weight)), product=count)
            # Rows times rows, as in attention, is a product too.
            is_fixed = all(
                len(run.products) >= count and torch.equal(run.products[-count].made, call.made)
                for run in self.runs
            )
            if is_fixed and self._is_named(head) and (fit := self._fitted(head, True)) is not None:
                return fit
        return None

    def _behind(self, key: Key) -> HeadLocation | None:
        """The plainest account first, since that is the easiest to merge into."""
        squashed = self.runs[0].squashed
        if squashed is not None and squashed.data_ptr() == self.runs[0].outputs[key].data_ptr():
            return None  # on a few rows, a sigmoid can pass for a line
        plain = self._plain()
        others = [name for name in self.runs[0].calls if name not in plain]
        # A distilled model, such as DeiT with its teacher, averages two heads.
        pair = [self._mean(key, plain[-2:])] if len(plain) > 1 else []
        for heads in (self._of_layers(key, plain[::-1]), pair, self._of_layers(key, others)):
            named = [head for head in heads if head is not None and self._is_named(head)]
            exact = (head for head in named if self._holds(head))
            tempered = (self._fitted(head, False) for head in named if len(head.layers) == 1)
            if found := next(exact, None) or next(filter(None, tempered), None):
                return found
        return self.product(key)

    def _plain(self) -> list[str]:
        return [name for name in self.runs[0].calls if is_plain(self.module.get_submodule(name))]

    def _has_weights(self, name: str) -> bool:
        return next(self.module.get_submodule(name).parameters(), None) is not None

    def _of_layers(self, key: Key, names: Sequence[str]) -> Iterator[HeadLocation]:
        run = self.runs[0]
        for name in names:
            given, made = run.calls[name]
            if len(made) * made.shape[-1] != run.outputs[key].numel():
                continue
            if (read := read_layer(self.module.get_submodule(name), given.shape[-1])) is not None:
                weight = read.weight.detach().float()
                bias = weight.new_zeros(len(weight)) if read.bias is None else read.bias.float()
                yield HeadLocation(key, weight, bias.detach(), (name,), is_cosine=read.is_cosine)

    def _mean(self, key: Key, names: Sequence[str]) -> HeadLocation | None:
        heads = list(self._of_layers(key, names))
        if len(heads) < 2:
            return None
        weight = torch.cat([head.weight for head in heads], dim=1)
        return HeadLocation(key, weight / 2, (heads[0].bias + heads[1].bias) / 2, tuple(names))

    def _rows(self, head: HeadLocation) -> tuple[Tensor, Tensor] | None:
        pairs = [(head.features(run), head.scores(run)) for run in self.runs]
        found = [(x, y) for x, y in pairs if x is not None and y is not None]
        if len(found) < len(pairs):
            return None
        return torch.cat([x for x, _ in found]), torch.cat([y for _, y in found])

    def _holds(self, head: HeadLocation) -> bool:
        is_read = not all(is_plain(self.module.get_submodule(name)) for name in head.layers)
        slack = _FITTED_TOLERANCE if is_read else _TOLERANCE
        return (rows := self._rows(head)) is not None and head.gives(*rows, self.is_coarse, slack)

    def _fitted(self, head: HeadLocation, has_offset: bool) -> HeadLocation | None:
        """With the temperature, and perhaps the constant a class, that bring it to the scores."""
        if (rows := self._rows(head)) is None:
            return None
        features, scores = rows
        if (len(scores) - has_offset) * max(scores.shape[1] - 1, 1) < 3:
            return None  # anything fits so few numbers
        raw = _centred(features.cpu().double() @ head.weight.cpu().double().T + head.bias.cpu())
        wanted = _centred(scores.cpu().double())
        x, y = (each - each.mean(dim=0) if has_offset else each for each in (raw, wanted))
        scale = float((x * y).sum() / (x * x).sum())
        offset = (wanted - scale * raw).mean(dim=0).to(head.bias) * has_offset
        head = replace(head, weight=scale * head.weight, bias=scale * head.bias + offset)
        is_good = scale > 0 and head.gives(features, scores, self.is_coarse, _FITTED_TOLERANCE)
        return head if is_good else None

    def _is_named(self, head: HeadLocation) -> bool:
        """The user's layer holds the head, or gives its features, or lends it its weight."""
        if self.layer is None:
            return True
        if head.layers and all(f"{name}.".startswith(f"{self.layer}.") for name in head.layers):
            return True
        named = self.module.named_parameters() if head.product else ()
        own = [p for name, p in named if f"{name}.".startswith(f"{self.layer}.") and p.ndim == 2]
        if any(_are_alike(weight, head.weight) for p in own for weight in (p, p.T)):
            return True
        return _are_alike(self.runs[0].watched, head.features(self.runs[0]))

    def _feeds(self, head: HeadLocation, later: HeadLocation) -> bool:
        scores, calls = self.runs[0].outputs[head.output], self.runs[0].calls
        if head is later:
            return False
        inputs = [later.features(self.runs[0]), *(call.given for call in calls.values())]
        is_same = _are_alike(scores, self.runs[0].outputs[later.output])
        # Of two names for the same scores, such as logits and their log-softmax, one is kept.
        if is_same or (head.layers and head.layers == later.layers):
            return self.keys().index(head.output) > self.keys().index(later.output)
        is_read = any(each is scores for each in inputs) and head.weight.shape != later.weight.shape
        return is_read or _are_alike(scores, inputs[0])


def _are_alike(one: object, other: Tensor | None) -> bool:
    """The same rows, but for their lengths."""
    if not isinstance(one, Tensor) or other is None or one.numel() != other.numel():
        return False
    one, other = (functional.normalize(t.reshape(len(other), -1).float()) for t in (one, other))
    return torch.allclose(one, other, atol=_TOLERANCE)


def _centred(scores: Tensor) -> Tensor:
    """A log-softmax shifts each row, harmlessly."""
    return scores - scores.mean(dim=1, keepdim=True) if scores.shape[1] > 1 else scores


def _scored_token(call: Call, scores: Tensor, run: Trace) -> Tensor | None:
    """A decoder scores every token, and then reports one token's scores."""
    if (len(call.made), call.made.shape[2]) != scores.shape:
        return None
    gaps = (call.made - scores[:, None]).abs().sum(dim=2)
    # Rounded scores tie often, and the token meant is then the last that is no padding.
    rank = torch.arange(1, gaps.shape[1] + 1, device=gaps.device).expand_as(gaps)
    if isinstance(run.mask, Tensor) and run.mask.shape == gaps.shape:
        rank = rank * (run.mask != 0)
    tokens = torch.where(gaps == gaps.amin(dim=1, keepdim=True), rank, -1).argmax(dim=1)
    return call.given[torch.arange(len(tokens), device=tokens.device), tokens]
