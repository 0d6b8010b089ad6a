//! The model file: named flat arrays in a safetensors container, ending in a checksum.
//!
//! Both directions stream, so that saving and loading take little memory beside the model's own. Read
//! `format`, then `writing`, `storage` and `reading`. `atomic` puts a finished file in the place of an old one.

mod atomic;
mod format;
mod reading;
mod storage;
mod writing;

pub use atomic::AtomicFile;
pub use format::{Element, FORMAT_VERSION, damaged, sound};
pub use reading::Archive;
pub use storage::{SharedFile, Storage};
pub use writing::Parts;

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
