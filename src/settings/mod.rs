//! From a model's keyword arguments to settings that cannot be invalid.
//!
//! Each model has a struct of settings that only its `read` builds, so every range is stated once,
//! whether the arguments come from Python, from Rust or from a file. A `reader` checks each `argument`,
//! and ends with a `description` of them all. `ensemble` is a short example.

mod argument;
mod description;
mod ensemble;
mod reader;
mod span;

pub use argument::{Argument, Arguments};
pub use description::{Auto, Description, Name};
pub use ensemble::EnsembleSettings;
pub use reader::{NamedArgument, Reader};
pub use span::{Clock, Span, written};
