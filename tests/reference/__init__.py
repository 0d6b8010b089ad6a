"""Plain, slow versions of the formulas, which the kernels are tested against."""
