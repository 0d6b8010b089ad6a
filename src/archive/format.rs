//! What reading and writing agree on.

use safetensors::tensor::Dtype;

use crate::error::{Error, Result, invalid};

pub const FORMAT_VERSION: u32 = 3;
pub(super) const VERSION_KEY: &str = "manyhot_format";
pub(super) const CHECKSUM: &str = "~checksum";
/// The bytes that are read or written at a time: few enough to stay in the cache while they are hashed.
pub(super) const CHUNK_BYTES: usize = 1 << 18;

/// A type that the file's arrays hold. An `i128` is there as its two halves.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {
        $(impl Element for $element {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}
elements!(u8 => U8, u32 => U32, u64 => U64, i128 => U64, f32 => F32, f64 => F64);

pub fn damaged(part: &str) -> Error {
    invalid!("it is damaged: its part '{part}' is missing or does not fit the rest")
}

/// Refuses a saved part that breaks an assumption of the kernels.
pub fn sound(part: &str, holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(part)) }
}
