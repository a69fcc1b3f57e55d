"""L D L' factors of sparse symmetric matrices that need no pivoting, on one thread."""
