"""The fused backend: a network's acting, loss, gradient and optimizer step, compiled for the CPU.

The autograd backend defines the maths, and tests/test_backends.py holds this one to it.
"""
