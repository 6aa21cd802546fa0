"""Multi-scale detection, and the built-in models."""
