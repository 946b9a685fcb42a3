"""What methods fit with: row weights, and ridge heads on principal components."""
