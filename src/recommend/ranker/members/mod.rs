//! The members. Start at `peers`, which is short; `neighbors` shows how one saves what it has learned.
//!
//! Each has a file with a function `build`, which fits or loads it, or returns `None` if the log lacks the order, the
//! times, the kinds or the side features that it needs. Its name below is its name in saved models and in its features. A name after
//! a `+` is a variant, which the function of that name in the same file builds.

pub use self::popular::PopularMember;
pub use self::spectral::UserItemGraph;
pub use self::transitions::TransitionCounter;
use super::member::{MemberInputs, NamedMember};
use crate::error::Result;

type BuildMember = fn(MemberInputs) -> Result<Option<NamedMember>>;

macro_rules! members {
    ($($name:ident $(+ $variant:ident)*,)*) => {
        $(mod $name;)*

        pub const MEMBERS: &[(&str, BuildMember)] =
            &[$((stringify!($name), $name::build), $((stringify!($variant), $name::$variant),)*)*];
    };
}

members! {
    transitions,
    vectors,
    order,
    neighbors + recent + latest,
    kinds,
    trending + current,
    walk,
    spectral,
    als,
    popular,
    repeats,
    content,
    peers,
}
