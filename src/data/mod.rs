//! From Arrow columns to keys, dense ids and matrices.

mod bulk;
mod events;
mod instant;
mod interner;
pub mod key;
mod keying;
mod matrix;
pub mod numbers;
mod pairs;
mod sorting;
pub mod sparse_text;
mod table;
mod texts;
mod vocabulary;

pub use events::Events;
pub use interner::{Interner, UNSEEN, first_rows};
pub use key::{Key, Keys, Scalar};
pub use keying::Unkeyable;
pub use matrix::{Matrix, sum_in_order};
pub use pairs::Pairs;
pub use sorting::distribute;
pub use table::{Column, Table, WINDOW};
pub use vocabulary::Vocabulary;
