"""Minimise a batch of smooth convex losses plus ridge penalties, by preconditioned L-BFGS.

No Hessian is formed, so the cost of a step grows only linearly with rank × classes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from worstgroup.core.errors import warn
from worstgroup.core.loss import Design
from worstgroup.core.types import Floats

Loss: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
"""From parameters (batch × size) to the losses (batch) and their gradients."""

SEARCH_TOLERANCE = 1e-4
FINAL_TOLERANCE = 1e-7
_UNFINISHED = 1e-3  # of the loss: a last step that promises less changes no decision
_MEMORY = 8
_MAX_HALVINGS = 20


class _Pair(NamedTuple):
    step: Floats
    gradient_change: Floats
    inverse_product: Floats


def minimise(
    loss: Loss,
    start: Floats,
    ridge: Floats,
    curvature: Floats,
    tolerance: float = FINAL_TOLERANCE,
    max_steps: int = 300,
    stops_early: bool = False,
) -> Floats:
    """Minimise loss(θ) + Σⱼ ridgeⱼ θⱼ² for each row of `start`.

    `curvature` estimates the diagonal of the loss's Hessian. A parameter whose ridge is infinite
    must start at zero, and stays there. A problem is done when the decrease that its next step
    promises is under `tolerance` times its value. Running out of steps before that gives a
    warning, unless the caller `stops_early` on purpose.
    """
    free = np.isfinite(ridge)
    ridge = np.where(free, ridge, 0)
    diagonal = curvature + 2 * ridge
    scaling = np.divide(free, diagonal, out=np.zeros_like(start), where=diagonal > 1e-30)

    def objective(parameters: Floats) -> tuple[Floats, Floats]:
        value, gradient = loss(parameters)
        pull = ridge * parameters
        return value + np.vecdot(pull, parameters), (gradient + 2 * pull) * free

    point = start
    value, gradient = objective(point)
    history: deque[_Pair] = deque(maxlen=_MEMORY)
    active = np.ones(len(start), dtype=bool)
    for _ in range(max_steps):
        step = _quasi_newton_step(gradient, scaling, history)
        promised = -np.vecdot(gradient, step)
        active &= promised > tolerance * np.maximum(np.abs(value), 1e-3)
        if not active.any():
            break
        step *= active[:, None]
        step, new_value, new_gradient = _backtrack(objective, point, value, step, promised * active)
        active &= new_value < value
        change = new_gradient - gradient
        product = np.vecdot(step, change)
        inverse = np.divide(1, product, out=np.zeros_like(product), where=product > 1e-30)
        history.append(_Pair(step, change, inverse))
        point, value, gradient = point + step, new_value, new_gradient
    if not stops_early and np.any(
        active & (promised > _UNFINISHED * np.maximum(np.abs(value), 1e-3))
    ):
        warn(
            f"A fit did not converge in {max_steps} steps, so the repair may be weaker than it "
            "could be. Put the features on similar scales, or raise the penalty."
        )
    return point


def solve(
    design: Design,
    weights: Floats,
    ridge: Floats,
    start: Floats | None = None,
    tolerance: float = FINAL_TOLERANCE,
) -> Floats:
    """Minimise weighted cross-entropy plus a penalty; `weights` is (batch or 1) × rows."""
    weights = weights.astype(design.columns.dtype, copy=False)
    start = design.zeros(max(len(ridge), len(weights))) if start is None else start
    return minimise(
        lambda parameters: design.loss_and_gradient(parameters, weights),
        start,
        ridge,
        design.curvature(start, weights),
        tolerance,
    )


def solve_path(design: Design, weights: Floats, ridges: Iterable[Floats]) -> Iterator[Floats]:
    """Solutions along penalties that fall geometrically, each started from those before it."""
    weights = weights.astype(design.columns.dtype, copy=False)
    previous = latest = None
    for ridge in ridges:
        start = latest if previous is None or latest is None else 2 * latest - previous
        previous, latest = latest, solve(design, weights, ridge, start, SEARCH_TOLERANCE)
        yield latest


def descend(
    design: Design, weights: Floats, free: Floats, steps: int, rate: float = 0.01, every: int = 5
) -> Iterator[Floats]:
    """Plain gradient descent from zero with the gradient's norm clipped to 1, as MARLA publishes.

    `free` (batch × parameters) is 1 where a parameter may move. Yields every `every` steps.
    """
    weights = weights.astype(design.columns.dtype, copy=False)
    # One output stands for two class columns, which move by the same amount in opposite ways.
    columns = 2 if design.outputs == 1 else 1
    parameters = design.zeros(len(free))
    for step in range(1, steps + 1):
        gradient = design.loss_and_gradient(parameters, weights)[1] * free
        norm = np.sqrt(columns * np.vecdot(gradient, gradient))
        parameters = parameters - columns * rate * gradient / np.maximum(norm, 1)[:, None]
        if step % every == 0:
            yield parameters


def _quasi_newton_step(gradient: Floats, scaling: Floats, history: deque[_Pair]) -> Floats:
    """The L-BFGS two-loop recursion, for every problem of the batch at once."""
    direction = -gradient
    shares = []
    for step, change, inverse in reversed(history):
        shares.append(inverse * np.vecdot(step, direction))
        direction -= shares[-1][:, None] * change
    direction *= scaling
    if history:
        _, change, inverse = history[-1]
        stiffness = inverse * np.vecdot(change * scaling, change)
        direction /= np.where(stiffness > 0, stiffness, 1)[:, None]
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction += (share - inverse * np.vecdot(change, direction))[:, None] * step
    return direction


def _backtrack(
    objective: Loss, point: Floats, value: Floats, step: Floats, promised: Floats
) -> tuple[Floats, Floats, Floats]:
    """Shorten each problem's step until it gives a sufficient decrease."""
    rounding = 4 * np.finfo(step.dtype).eps * np.abs(value)
    for _ in range(_MAX_HALVINGS):
        new_value, new_gradient = objective(point + step)
        excess = new_value - value + promised
        too_long = ~(new_value <= value - 1e-4 * promised + rounding)
        if not too_long.any():
            return step, new_value, new_gradient
        # The minimum of the parabola through the two values and the slope at the start.
        parabola = np.clip(promised / (2 * np.fmax(excess, 1e-30)), 0.05, 0.5)
        factor = np.where(too_long, parabola, 1).astype(step.dtype)
        step, promised = step * factor[:, None], promised * factor
    step = np.where(too_long[:, None], 0, step)
    return step, *objective(point + step)
