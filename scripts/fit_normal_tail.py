"""Prints the polynomial that `src/normal.rs` uses for the tail of the normal distribution."""

import numpy as np
from scipy.special import erfcx

MAX_DEVIATIONS = 8
# Of 0.2, 0.25 and so on to 0.5, this gives the least error.
STRETCH = 0.35
DEGREE = 6

# The tail over the density falls as 1/t, so it is nearly a line in u = 1 / (1 + STRETCH·t).
least_u = 1 / (1 + STRETCH * MAX_DEVIATIONS)
# Least squares on Chebyshev points comes close to the least worst error.
u = least_u + (1 - least_u) * (1 + np.polynomial.chebyshev.chebpts2(2000)) / 2
t = (1 / u - 1) / STRETCH
wanted = erfcx(t / np.sqrt(2)) / u
fit = np.polyfit(u, wanted, DEGREE, w=1 / wanted).astype(np.float32)

print("highest power first:", ", ".join(map(str, fit)))
print(f"worst relative error: {np.abs(np.polyval(fit, u.astype(np.float32)) / wanted - 1).max():.1e}")
