"""Everything that imports torch: feature extraction and end-to-end training."""
