"""The public primitives: each checks its arguments, allocates, and dispatches by where the array lives."""
