"""Type aliases."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type BoolArray = NDArray[np.bool]
type IntArray = NDArray[np.integer[Any]]
type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]

type PathLike = str | os.PathLike[str]
