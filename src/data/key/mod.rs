//! What makes two values the same: each has one 64-bit key. `scalar` has the rule, and `column` its shortcuts.

mod column;
mod scalar;
mod texts;

pub(super) use scalar::is_plain_whole;
pub use scalar::{Key, Keys, MISSING, TextRules, as_whole, hashed, is_hashed, is_instant, whole};
pub use texts::Texts;
