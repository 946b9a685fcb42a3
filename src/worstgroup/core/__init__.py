"""Groups, the linear correction, weighted moments, the solver and errors."""
