"""The array-level DAG that the language, the Python API and the ONNX reader all build."""

from nacc.graph.expression import NUMPY_FUNCTIONS
from nacc.graph.numpy_functions import TRANSLATIONS

# Operators need the functions, and the functions need the class: this closes the loop.
NUMPY_FUNCTIONS.update(TRANSLATIONS)
