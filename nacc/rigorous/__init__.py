"""Float64 array arithmetic with proven error bounds, for the checker and the bound analysis."""
