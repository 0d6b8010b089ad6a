//! CSV and TSV, with every cell as text. Read `dialect` (text to records), `sniffer` (the layout of a file,
//! from its first lines), and then `reader` (its rows, as Arrow batches).

mod dialect;
mod reader;
mod sniffer;

pub use dialect::{CsvRecord, Dialect};
pub use reader::CsvReader;
pub use sniffer::{CsvLayout, CsvOptions, sniff};
