"""Where a module turns its features into class scores, and how to put another head there."""
