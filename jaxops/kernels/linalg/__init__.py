"""Decompositions and solvers, over batches of matrices."""
