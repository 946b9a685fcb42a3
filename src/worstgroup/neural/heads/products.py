"""A head that is not a layer: a product in `forward`, as in `features @ weight.T`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from worstgroup.core.errors import InputError

_TOLERANCE = 1e-3
OnProduct = Callable[[Tensor, Tensor, Tensor], Tensor]


class Products(TorchFunctionMode):
    """A torch mode that calls `on_product(features, weight, result)` for each matrix product."""

    def __init__(self, on_product: OnProduct) -> None:
        super().__init__()
        self._on_product = on_product

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.ndim == 2:
            for features, weight in _factors(getattr(func, "__name__", ""), args):
                is_shaped = features.ndim == weight.ndim == 2 and len(features) == len(result)
                if is_shaped and weight.shape == (result.shape[1], features.shape[1]):
                    result = self._on_product(features, weight, result)
        return result


class RepairedModule(nn.Module):
    """Runs `module`, and changes the one product whose weight is `head` up to a factor.

    `change` is what the repair adds to the head, with the bias as its last column.
    """

    head: Tensor
    change: Tensor

    def __init__(self, module: nn.Module, head: Tensor, change: Tensor) -> None:
        super().__init__()
        self.module, self.training = module, module.training
        self.register_buffer("head", head)
        self.register_buffer("change", change)

    def forward(self, *given: Any, **named: Any) -> Any:
        changed = []

        def repaired(features: Tensor, weight: Tensor, result: Tensor) -> Tensor:
            head, change = self.head, self.change
            if len(weight) == 1 and len(head) == 2:  # one output is the margin of either class
                head, change = head[1:] - head[:1], change[1:] - change[:1]
            if weight.shape != head.shape:
                return result
            own = weight.detach().to(head)
            factor = (own * head).sum() / head.square().sum()
            slack = max(_TOLERANCE, 4 * torch.finfo(weight.dtype).eps)
            if not (own - factor * head).norm() < slack * own.norm():
                return result
            changed.append(factor)
            added = functional.linear(features.to(change), change[:, :-1], change[:, -1])
            return result + (factor * added).to(result)

        with Products(repaired):
            output = self.module(*given, **named)
        if not changed:
            raise InputError("The module's head is no longer the one repaired. Repair it again.")
        return output


def _factors(name: str, given: Sequence[Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each way to read a call as features times a weight with one row per class."""
    if name not in ("linear", "matmul", "__matmul__", "mm", "addmm", "einsum", "cosine_similarity"):
        return
    tensors = [each for each in given if isinstance(each, Tensor)][name == "addmm" :]
    if len(tensors) < 2:
        return
    first, second = tensors[:2]
    if name == "cosine_similarity":
        first = first[:, 0] if first.ndim == 3 else first
        second = second[0] if second.ndim == 3 else second
        yield functional.normalize(first, dim=-1), functional.normalize(second, dim=-1)
    elif second.ndim == 2:
        if name in ("linear", "einsum"):
            yield first, second
        if name != "linear":
            yield first, second.T
