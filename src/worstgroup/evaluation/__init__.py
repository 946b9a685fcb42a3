"""Group metrics, intervals and the paired comparison."""
