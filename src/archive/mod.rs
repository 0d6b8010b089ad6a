//! The model file: named flat arrays in a safetensors container, ending in a checksum.
//!
//! Both directions stream, so that saving and loading take little memory beside the model's own.

mod reading;
mod writing;

pub use reading::{Archive, Storage};
use safetensors::tensor::Dtype;
pub use writing::Parts;

use crate::error::{Error, Result, invalid};

pub const FORMAT_VERSION: u32 = 3;
const VERSION_KEY: &str = "manyhot_format";
const CHECKSUM: &str = "~checksum";
/// The bytes that are read or written at a time.
const CHUNK_BYTES: usize = 1 << 18;

/// A type that the file's arrays hold.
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
elements!(u8 => U8, u32 => U32, u64 => U64, f32 => F32, f64 => F64);

pub fn damaged(part: &str) -> Error {
    invalid!("it is damaged: its part '{part}' is missing or does not fit the rest")
}

/// Refuses a saved part that breaks an assumption of the kernels.
pub fn sound(part: &str, holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(part)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Vec<u8> {
        let mut member = Parts::default();
        member.put("counts", vec![4u64]);
        let mut parts = Parts::default();
        parts.put("weights", &[1.5f32, -2.0][..]);
        parts.stream("zzz", 3, || [7u8; 3].into_iter());
        parts.nest("member", member);
        parts.to_bytes().unwrap()
    }

    #[test]
    fn arrays_come_back_and_the_container_is_safetensors() {
        let bytes = example();
        let archive = Archive::open(&bytes).unwrap();
        assert_eq!(archive.take::<f32>("weights").unwrap(), [1.5, -2.0]);
        assert_eq!(archive.member("member").unwrap().take::<u64>("counts").unwrap(), [4]);
        assert!(archive.take::<u32>("weights").is_err());
        assert_eq!(
            safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("zzz").unwrap().data(),
            [7; 3]
        );
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        let bytes = example();
        for position in 0..bytes.len() {
            assert!(Archive::open(&bytes[..position].to_vec()).is_err());
            for bit in 0..8 {
                let mut flipped = bytes.clone();
                flipped[position] ^= 1 << bit;
                assert!(Archive::open(&flipped).is_err());
            }
        }
    }
}
