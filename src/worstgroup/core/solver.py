"""Minimise a batch of smooth convex losses plus ridge penalties, by preconditioned L-BFGS.

No Hessian is formed, so the cost of a step grows only linearly with rank × classes.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats

Loss: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
"""From parameters (batch × size) to the losses (batch) and their gradients."""

SEARCH_TOLERANCE = 1e-4
FINAL_TOLERANCE = 1e-7
_UNFINISHED = 1e-3  # of the loss: a last step that promises less changes no decision
# A warm start's remembered curvature makes its promises good, so it may stop at a larger one.
_WARM_TOLERANCE = 1e-3
_CURVATURE_LASTS = 12  # problems
_MEMORY, _MAX_STEPS = 8, 300
_MAX_HALVINGS = 20
_UNIT, _ABOVE = np.eye(_MEMORY, dtype=np.float32), ~np.tri(_MEMORY, dtype=bool)


class Memory:
    """L-BFGS's memory: the curvature that the last steps showed. A similar problem can reuse it."""

    def __init__(self) -> None:
        self._pairs: list[Floats] = []  # steps and changes of gradient: batch × pairs × size
        self._ridge: Floats | float = 0.0

    def add(self, step: Floats, gradient_change: Floats) -> None:
        new = [step[:, None], gradient_change[:, None]]
        self._pairs = [
            np.concatenate([old[:, 1 - _MEMORY :], each], axis=1)
            for old, each in zip(self._pairs, new, strict=False)
        ] or new

    def move_to(self, ridge: Floats) -> None:
        """The penalty's part in each change is known exactly, so it can be exchanged."""
        if self._pairs and (added := 2 * (ridge - self._ridge)).any():
            self._pairs[1] += added[..., None, :] * self._pairs[0]
        self._ridge = ridge

    def step(self, gradient: Floats, scaling: Floats) -> Floats:
        """L-BFGS, with its two loops as one triangular matrix (Byrd, Nocedal and Schnabel)."""
        if not self._pairs:
            return -gradient * scaling
        steps, changes = self._pairs
        products, count = steps @ changes.mT, steps.shape[1]
        own = products.diagonal(axis1=1, axis2=2)[..., None]
        inverse = np.divide(1, own, out=np.zeros_like(own), where=own > 1e-30)
        triangle = np.where(_ABOVE[:count, :count], inverse * products, _UNIT[:count, :count])
        solver = np.linalg.inv(triangle) * inverse.mT
        shares = solver @ (steps @ gradient[..., None])
        stiffness = inverse[:, -1] * np.vecdot(changes[:, -1] ** 2, scaling)[:, None]
        direction = ((shares.mT @ changes)[:, 0] - gradient) * scaling
        direction /= np.where(stiffness > 0, stiffness, 1)
        shares = (own * shares + changes @ direction[..., None]).mT @ solver
        return np.asarray(direction - (shares @ steps)[:, 0])


def minimise(
    loss: Loss,
    start: Floats,
    ridge: Floats,
    curvature: Floats,
    tolerance: float = FINAL_TOLERANCE,
    max_steps: int = _MAX_STEPS,
    stops_early: bool = False,
    memory: Memory | None = None,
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
    history = memory or Memory()
    history.move_to(ridge)
    active = np.ones(len(start), dtype=bool)
    for _ in range(max_steps):
        step = history.step(gradient, scaling)
        promised = -np.vecdot(gradient, step)
        active &= promised > tolerance * np.maximum(np.abs(value), 1e-3)
        if not active.any():
            break
        if memory is None:  # with one, finished problems keep stepping, to refresh it
            step *= active[:, None]
            promised *= active
        step, new_value, new_gradient = _backtrack(objective, point, value, step, promised)
        active &= new_value < value
        history.add(step, new_gradient - gradient)
        point, value, gradient = point + step, new_value, new_gradient
    is_unfinished = active & (promised > _UNFINISHED * np.maximum(np.abs(value), 1e-3))
    if not stops_early and is_unfinished.any():
        text = (
            f"A fit did not converge in {max_steps} steps, so the repair may be weaker than it "
            "could be. Put the features on similar scales, or raise the penalty."
        )
        warn(Note("not-converged", text))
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
    loss = partial(design.loss_and_gradient, weights=weights)
    return minimise(loss, start, ridge, design.curvature(start, weights), tolerance)


class WarmStart:
    """Solves a series of like problems, each from the last one's solution and curvature."""

    def __init__(self, design: Design, start: Floats | None = None) -> None:
        self._design, self._point, self._memory, self._count = design, start, Memory(), 0
        # Where columns are mostly their mean, a step promises only that share of what is left.
        self._tolerance = _WARM_TOLERANCE * max(design.varying_share(), 0.01)
        self._last: tuple[Floats, Floats, tuple[Floats, Floats]] | None = None

    def solve(
        self, weights: Floats, ridge: Floats, steps: int | None = None, tilt: Floats | None = None
    ) -> Floats:
        """With a few `steps`, it only moves towards the solution, as when that keeps changing.

        `tilt` times the parameters is added to the loss, which turns labels into soft targets.
        """
        weights = weights.astype(self._design.columns.dtype, copy=False)
        if self._point is None:
            self._point = self._design.zeros(max(len(ridge), len(weights)))
        if self._count % _CURVATURE_LASTS == 0:
            self._curvature = self._design.curvature(self._point, weights)
        self._count += 1
        is_warm = steps is None and self._count > 1
        self._point = minimise(
            partial(self._loss, weights) if tilt is None else partial(self._tilted, weights, tilt),
            self._point,
            ridge,
            self._curvature,
            self._tolerance if is_warm else min(self._tolerance, SEARCH_TOLERANCE),
            steps or _MAX_STEPS,
            stops_early=steps is not None,
            memory=self._memory,
        )
        return self._point

    def _tilted(self, weights: Floats, tilt: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self._design.loss_and_gradient(parameters, weights)
        return loss + np.vecdot(tilt, parameters + self._design.zero_logits), gradient + tilt

    def _loss(self, weights: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        """A new penalty starts where the last one ended, so that loss is known."""
        last = self._last
        if last is None or last[0] is not weights or not np.array_equal(last[1], parameters):
            found = self._design.loss_and_gradient(parameters, weights)
            self._last = last = weights, parameters, found
        return last[2]


def solve_path(design: Design, weights: Floats, ridges: Iterable[Floats]) -> Iterator[Floats]:
    """Solutions along falling penalties."""
    return map(partial(WarmStart(design).solve, weights.astype(design.columns.dtype)), ridges)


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
