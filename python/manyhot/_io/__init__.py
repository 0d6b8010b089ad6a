"""Frames, arrays and files, as batches of Arrow columns for the core.

`frames` opens any input as a `source`, whose windows of rows `inputs` hands over with their labels.
`files` is the source for paths: `readers` and `delimited` parse each file, and `where` filters the rows.
"""
