"""The CPU fast path: the same maths as algos/ and models/, written out by hand and compiled.

Autograd is the definition. Nothing outside this folder depends on how it works.
"""
