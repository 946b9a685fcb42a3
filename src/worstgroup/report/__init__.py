"""Results for people: plain words, then figures, then a page."""
