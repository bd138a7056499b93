"""Bindings to the compiled kernels of the `cuda` back end."""
