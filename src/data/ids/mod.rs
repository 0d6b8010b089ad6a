//! Dense ids, in order of first appearance.
//!
//! `index` is the hash table. `interner` numbers keys with it, and leaves large batches of new ones to `bulk`.
//! `vocabulary` also compares the text behind hashed keys, so that no two values ever share an id.

mod bulk;
mod index;
mod interner;
mod vocabulary;

pub use interner::{Interner, UNSEEN, first_rows};
pub use vocabulary::Vocabulary;
