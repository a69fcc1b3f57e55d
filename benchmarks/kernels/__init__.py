"""Value and gradient in nacc beside JAX, PyTorch, CasADi and NumPy: python -m benchmarks.kernels"""
