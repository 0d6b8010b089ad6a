"""Frames, arrays and files, as batches of Arrow columns for the core.

`frames.open_source` opens any input as a `source.Source`, which yields windows of rows. `labels` adds their
labels and weights, and `inputs` finds a model's columns. `files` is the source that reads files: `paths`
lists them, `readers`, `delimited` and `json_lines` parse them, `where` filters, and `spelling` types.
"""
