//! The core of manyhot: encoders, click models and recommenders for event logs with millions of ids.
//!
//! Start at [`model`], which opens a saved model of any kind. Modules are listed by layer; each uses
//! only the layers above it.

pub mod error;
pub mod hash;
pub mod simd;

pub mod math;
pub mod memory;
pub mod normal;
pub mod runtime;
pub mod settings;

pub mod archive;

pub mod cluster;
pub mod linalg;
pub mod loss;

pub mod data;

pub mod formats;

pub mod features;
pub mod metrics;
pub mod partition;
pub mod rank;

pub mod trees;

pub mod encode;
pub mod predict;
pub mod recommend;

pub mod model;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "python")]
mod bindings;
