"""Everything that needs torch: loading, embedding, training and exporting networks."""
