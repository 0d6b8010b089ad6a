"""Names for types that many modules share."""

import datetime
import os
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
# A column, by its name or its position.
Name = str | int
PathLike = str | os.PathLike[str]
# Some settings that a search tried: the model, the settings as JSON, and their score.
Trial = dict[str, str | float]
# A length of time: text such as "7d", a timedelta, or a number where the times are numbers.
Duration = str | datetime.timedelta | float
