//! Whole Arrow arrays. `convert` casts and reads them; `kept` shows and saves those that a model keeps.

mod convert;
mod kept;

pub use convert::{bytes, cast, joined, maps, plain, plain_type, readable, shortest_decimal, take};
pub use kept::{keys, listed, load, load_type, save, save_type, shown, typed};
