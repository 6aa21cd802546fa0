"""Training a detector. Only `job` may be imported without scikit-learn, and only `second` and its parts need torch."""
