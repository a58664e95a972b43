"""The core's `Runtime`, in JAX."""
