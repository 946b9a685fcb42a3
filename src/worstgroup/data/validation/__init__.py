"""From whatever containers users pass to checked columns and matrices."""
