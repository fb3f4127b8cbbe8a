"""The `jaxops` command."""
