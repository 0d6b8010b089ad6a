//! The core of manyhot. Modules are listed by layer; each uses only the layers above it.

pub mod error;
pub mod hash;
pub mod math;
pub mod simd;

pub mod archive;
pub mod memory;
pub mod runtime;

pub mod data;

pub mod features;
pub mod metrics;
pub mod partition;
pub mod rank;

pub mod clicks;
pub mod encode;
pub mod recommend;

#[cfg(feature = "python")]
mod bindings;
