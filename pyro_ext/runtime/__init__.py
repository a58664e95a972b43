"""The core's `Runtime`, in torch."""
