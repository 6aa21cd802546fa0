"""Numba kernels for CUDA GPUs, and their launchers."""
