"""From the DAG to native kernels: lower, differentiate, schedule, emit and cache."""
