"""nacc: a neural arithmetic circuit compiler."""
