//! The CSV, libffm, libsvm and Vowpal Wabbit parsers, and the parsers of ids, dates and numbers in a cell.
#![no_main]

use manyhot::data::{Keys, Scalar};
use manyhot::formats::{delimited, sparse_text, vowpal};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for has_fields in [false, true] {
        for rows in sparse_text::parse(text, has_fields, 0).into_iter().flatten() {
            assert_eq!(rows.labels.len(), rows.ends.len());
            assert_eq!(rows.ends.last().copied().unwrap_or(0) as usize, rows.values.len());
            assert!(rows.values.iter().all(|value| value.is_finite()));
        }
    }
    let namespaces = vowpal::survey(text).unwrap_or_default().namespaces;
    let examples = vowpal::parse(text, &namespaces, &mut 0).into_iter().flatten();
    let cells = delimited::split(text, delimited::Layout { separator: b',', quote: Some(b'"'), columns: 2 });
    for batch in examples.chain(cells.into_iter().flatten()) {
        assert!(batch.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
    }
    assert!(Keys::default().push_scalar(Scalar::Text(text)).is_ok());
    drop(Scalar::Text(text).number());
});
