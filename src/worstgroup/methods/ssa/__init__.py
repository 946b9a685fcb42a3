"""SSA (spread spurious attribute): impute attributes, then train for the worst group."""
