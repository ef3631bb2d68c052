"""Names for the kinds of NumPy array."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # Unknown is NaN.
Integers = NDArray[np.int64]
Indices = NDArray[np.intp]  # Places in another array.
Mask = NDArray[np.bool_]
