//! The model file: named flat arrays in a safetensors container, ending in a checksum.

use std::collections::{BTreeMap, HashMap};

use safetensors::tensor::{Dtype, SafeTensorError, SafeTensors, TensorView};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result, ensure};

pub const FORMAT_VERSION: u32 = 1;
const VERSION_KEY: &str = "manyhot_format";
/// safetensors orders arrays by width and then name, which puts this one at the end of the file.
const CHECKSUM: &str = "~checksum";

macro_rules! arrays {
    ($($variant:ident $element:ty),*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $($variant(Vec<$element>)),*
        }

        impl Array {
            fn view(&self) -> TensorView<'_> {
                let view = match self {
                    $(Self::$variant(items) => {
                        TensorView::new(Dtype::$variant, vec![items.len()], bytemuck::cast_slice(items))
                    })*
                };
                view.expect("the shape is the length")
            }

            fn copy_of(view: &TensorView) -> Option<Self> {
                match view.dtype() {
                    $(Dtype::$variant => Some(Self::$variant(bytemuck::pod_collect_to_vec(view.data()))),)*
                    _ => None,
                }
            }
        }

        $(impl From<Vec<$element>> for Array {
            fn from(items: Vec<$element>) -> Self {
                Self::$variant(items)
            }
        }

        impl TryFrom<Array> for Vec<$element> {
            type Error = ();

            fn try_from(array: Array) -> std::result::Result<Self, ()> {
                if let Array::$variant(items) = array { Ok(items) } else { Err(()) }
            }
        })*
    };
}
arrays!(U8 u8, U32 u32, U64 u64, F32 f32, F64 f64);

pub fn damaged(part: &str) -> Error {
    Error::Invalid(format!("it is damaged: its part '{part}' is missing or does not fit the rest"))
}

/// Refuses a saved part that breaks an assumption of the kernels.
pub fn sound(part: &str, holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(part)) }
}

#[derive(Debug, Default, PartialEq)]
pub struct Archive(pub BTreeMap<String, Array>);

impl Archive {
    pub fn put(&mut self, name: &str, items: impl Into<Array>) {
        self.0.insert(name.to_owned(), items.into());
    }

    pub fn take<T: TryFrom<Array>>(&mut self, name: &str) -> Result<T> {
        self.0.remove(name).and_then(|array| array.try_into().ok()).ok_or_else(|| damaged(name))
    }

    /// Takes an array that must have `length` items, each of them `valid`.
    pub fn take_checked<T: Copy>(
        &mut self,
        name: &str,
        length: usize,
        valid: impl Fn(T) -> bool,
    ) -> Result<Vec<T>>
    where
        Vec<T>: TryFrom<Array>,
    {
        let items: Vec<T> = self.take(name)?;
        sound(name, items.len() == length && items.iter().all(|&item| valid(item)))?;
        Ok(items)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let placeholder = Array::U8(vec![0; 8]);
        let arrays =
            self.0.iter().map(|(name, array)| (name.as_str(), array)).chain([(CHECKSUM, &placeholder)]);
        let version = HashMap::from([(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string())]);
        let mut bytes =
            safetensors::serialize(arrays.map(|(name, array)| (name, array.view())), Some(version))
                .map_err(|error| Error::Invalid(format!("the model cannot be saved: {error}")))?;
        let (body, checksum) = bytes.split_last_chunk_mut().expect("the checksum was written");
        *checksum = xxh3_64(body).to_le_bytes();
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        const FOREIGN: &str = "it is not a manyhot model file";
        const CUT: &str = "it is cut short or damaged: its length does not match its header";
        const ALTERED: &str = "it is damaged: its checksum does not match";
        ensure!(!bytes.is_empty(), "it is empty: it was cut short, or is not a manyhot model file");
        let marked = bytes.windows(VERSION_KEY.len()).take(64).any(|text| text == VERSION_KEY.as_bytes());
        let unreadable = |error| {
            use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};
            Error::Invalid(match error {
                InvalidHeaderLength | MetadataIncompleteBuffer if marked => CUT.into(),
                _ if marked => format!("it is damaged: {error}"),
                HeaderTooSmall | InvalidHeaderLength => format!("{FOREIGN}, or is cut short"),
                _ => format!("{FOREIGN}, or its first bytes are damaged"),
            })
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(unreadable)?;
        let version = header.metadata().as_ref().and_then(|entries| entries.get(VERSION_KEY));
        let version = version.ok_or_else(|| Error::Invalid(FOREIGN.into()))?;
        ensure!(
            version.parse::<u32>().map_err(|_| damaged(VERSION_KEY))? <= FORMAT_VERSION,
            "it has the newer format {version}, and this release reads up to {FORMAT_VERSION}; upgrade manyhot"
        );
        let intact = bytes.split_last_chunk().is_some_and(|(body, sum)| xxh3_64(body).to_le_bytes() == *sum);
        ensure!(intact, "{ALTERED}");
        let arrays = SafeTensors::deserialize(bytes).map_err(unreadable)?;
        let copied = arrays
            .iter()
            .filter(|(name, _)| *name != CHECKSUM)
            .map(|(name, view)| Ok((name.to_owned(), Array::copy_of(&view).ok_or_else(|| damaged(name))?)));
        copied.collect::<Result<_>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        let mut archive = Archive::default();
        archive.put("weights", vec![1.5f32, -2.0]);
        archive.put("zzz", vec![7u8; 3]);
        let bytes = archive.to_bytes().unwrap();
        assert_eq!(Archive::from_bytes(&bytes).unwrap(), archive);
        for position in 0..bytes.len() {
            assert!(Archive::from_bytes(&bytes[..position]).is_err());
            for bit in 0..8 {
                let mut flipped = bytes.clone();
                flipped[position] ^= 1 << bit;
                assert!(Archive::from_bytes(&flipped).is_err());
            }
        }
    }
}
