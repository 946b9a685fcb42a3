"""A repair in forms that other libraries load alone."""
