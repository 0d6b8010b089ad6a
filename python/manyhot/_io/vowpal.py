"""Vowpal Wabbit text: a label, a weight and a tag, and a map from name to value for each namespace."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._io.opening import whole_lines
from manyhot._io.reader import EmptyFileError, Reader

# In the order in which the core gives them.
_OWN_COLUMNS = ["label", "weight", "tag"]
_NAMELESS = "default"


def _column_of(namespace: str) -> str:
    return f"|{namespace}" if namespace in (*_OWN_COLUMNS, _NAMELESS) else namespace or _NAMELESS


def _namespace_of(column: str) -> str:
    return "" if column == _NAMELESS else column.removeprefix("|")


class Vowpal(Reader):
    omits_empty_columns = True
    label = "label"

    def __init__(self, path: str, run: Run) -> None:
        self.path = path
        self._run = run
        surveys = [_core.survey_vowpal(run, text) for text in whole_lines(path)]
        namespaces = dict.fromkeys(name for survey in surveys for name in survey["namespaces"])
        if not namespaces:
            # Reading names any line that is no example.
            list(self.tables(["label"]))
            raise EmptyFileError
        self.weight = "weight" if any(survey["has_weights"] for survey in surveys) else None
        self.tag = "tag" if any(survey["has_tags"] for survey in surveys) else None
        self.names = [*filter(None, [self.label, self.weight, self.tag]), *map(_column_of, namespaces)]

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        features = [name for name in columns if name not in _OWN_COLUMNS]
        lines = 0
        for text in whole_lines(self.path):
            batches, count = _core.parse_vowpal(self._run, text, list(map(_namespace_of, features)), lines)
            lines += count
            if batches is not None:
                table = pa.RecordBatchReader.from_stream(batches).read_all()
                yield table.rename_columns(_OWN_COLUMNS + features).select(columns)
