//! Values as numbers, where NaN is missing. `scalar` has the rule, and `column` its shortcuts. `text_type` tells
//! whether a column of text can be cast without loss.

mod column;
mod scalar;
mod text_type;

pub use scalar::{MISSING_WORDS, is_missing_word};
pub use text_type::{TextType, TypeInference};
