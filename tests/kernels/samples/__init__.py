"""Good inputs for every kernel, by family. `tests.harness.sample` says how to write one."""
