"""Minimisers that call compiled kernels by address, and prove what they find."""
