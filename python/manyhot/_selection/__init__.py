"""Choosing among models.

`split` makes test sets. `evaluate` measures a model on one, a predictor or another library's
`predictions` through `metrics`. `tune` runs a `search` whose trials are measured by `validation`.
`importance` and `drift` find the columns behind a loss. `backtest` cuts a log into `parts` for one of the
players in `replay`, and `watch` follows the effects of some values meanwhile.
"""
