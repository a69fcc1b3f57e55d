"""Proves the minimum of a convex fit to long data, by Newton's method on a few of the rows."""
