"""Arithmetic, special functions, reductions and matrix products."""
