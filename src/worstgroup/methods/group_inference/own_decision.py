"""Goes when its caller has moved."""

from worstgroup.methods.group_inference.collapse import CollapseCheck as CollapseCheck
