//! Bringing the description of an older file up to today's format, one format at a time.
//!
//! A part that a damaged file lacks becomes null here, and is refused when it is read.

mod clicks;
mod encode;
mod recommend;

use super::Settings;
use super::file::Manifest;

pub(super) fn migrate(manifest: &mut Manifest, settings: &Settings, version: u32) {
    let fitted = &mut manifest.fitted;
    match settings {
        Settings::Clicks(_) => clicks::migrate(fitted, version),
        Settings::Encoder(_) => encode::migrate(fitted, version),
        Settings::Recommender(_) => recommend::migrate(fitted, version),
        Settings::Average(_) | Settings::Chain(_) | Settings::Blend(_) => {}
    }
}
