"""End-to-end training: one loop, and a small objective for each method. It needs torch."""
