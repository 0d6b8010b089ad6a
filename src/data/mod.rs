//! From Arrow columns to keys, numbers, times and dense ids.

mod bulk;
mod candidates;
mod incremental;
mod inputs;
pub mod instant;
mod interner;
pub mod key;
mod keying;
mod labels;
pub mod lists;
pub mod numbers;
mod pairs;
mod sorting;
mod spelling;
mod table;
mod tabulating;
mod texts;
pub mod times;
mod validation;
mod value;
pub mod values;
mod vocabulary;

pub use candidates::{Candidates, Supply};
pub use incremental::Incremental;
pub use inputs::{Header, Inputs};
pub use interner::{Interner, UNSEEN, first_rows};
pub use key::{Key, Keys, Scalar, TextRules};
pub use keying::Unkeyable;
pub use labels::{Batch, Classes, Labelled};
pub use pairs::{Moved, Pair, Pairs, Shape};
pub use sorting::distribute;
pub use spelling::{Speller, Spelling};
pub use table::{Column, Table, WINDOW};
pub use times::Periods;
pub use value::{Entry, Value};
pub use vocabulary::Vocabulary;
