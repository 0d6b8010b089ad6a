//! Whole Arrow arrays. `select` takes and sorts their values; `convert` casts and reads them;
//! `kept` shows and saves those that a model keeps.

mod convert;
mod kept;
mod select;

pub use convert::{bytes, cast, joined, maps, plain, plain_type, readable, shortest_decimal};
pub use kept::{keys, listed, load, load_type, save, save_type, shown, typed, written};
pub use select::{ascending_order, concat, take, take_or_null};
