"""Limits on what a user's file may ask for. docs/limits.md states them."""

# Arrays that are held whole: variables, constants, data and what is computed from data.
STORED_ELEMENTS = 1 << 28
# Values that depend on variables stream through the kernels, so they may be far larger.
STREAMED_ELEMENTS = 1 << 40
AXES = 16
EXPONENT = 1 << 20
