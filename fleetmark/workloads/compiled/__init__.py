"""What the compiled CPU kernels share. Only modules named `cpu` import it, so a GPU never waits for numba."""
