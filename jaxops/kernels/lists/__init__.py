"""Tensor lists, tensor arrays, stacks and optionals."""
