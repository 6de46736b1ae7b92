"""Backends, which do a policy's arithmetic: acting, values, gradients and optimizer steps."""
