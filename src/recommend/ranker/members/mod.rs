//! The members. Start at `recent`: it is the shortest that learns and saves.
//!
//! Each has a file with a function `build`, which fits or loads it, or returns `None` if the log lacks the times or
//! the side features that it needs. Its name below is its name in saved models and in its features.

use super::member::{MemberInputs, NamedMember};
use crate::error::Result;

type BuildMember = fn(MemberInputs) -> Result<Option<NamedMember>>;

macro_rules! members {
    ($($name:ident,)*) => {
        $(mod $name;)*

        pub const MEMBERS: &[(&str, BuildMember)] = &[$((stringify!($name), $name::build)),*];
    };
}

members! {
    neighbors,
    recent,
    latest,
    walk,
    spectral,
    als,
    popular,
    repeats,
    content,
    peers,
}
