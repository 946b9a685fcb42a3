"""Goes when its caller has moved."""

from worstgroup.methods.group_inference.hyperplanes import SMALLEST_CELL as SMALLEST_CELL
