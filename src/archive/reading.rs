//! Reading a model file, an array at a time. Nothing in it is trusted.

use std::collections::HashMap;
use std::ops::Range;

use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use super::format::{CHUNK_BYTES, Element, FORMAT_VERSION, VERSION_KEY, damaged, sound};
use super::storage::Storage;
use crate::error::{Result, ensure, invalid};
use crate::memory::zeroed;

/// The limit of the safetensors format.
const MAX_HEADER_BYTES: usize = 100_000_000;
const FOREIGN: &str = "it is not a manyhot model file";
const CUT: &str = "it is cut short or damaged: its length does not match its header";

/// A file whose header and checksum are right.
pub struct Archive<'a> {
    storage: &'a dyn Storage,
    header: Metadata,
    /// Where the arrays start in the storage.
    start: usize,
    /// The bytes of the arrays that [`Self::supply`] was given.
    supplied: HashMap<String, Vec<u8>>,
    pub version: u32,
    pub checksum: u64,
}

fn read(storage: &dyn Storage, place: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = zeroed(place.len())?;
    storage.read_at(place.start, &mut bytes)?;
    Ok(bytes)
}

/// The header of the file at `place`, and where its arrays start.
fn read_header(storage: &dyn Storage, place: &Range<usize>) -> Result<(Metadata, usize)> {
    ensure!(!place.is_empty(), "it is empty: it was cut short, or is not a manyhot model file");
    let head = read(storage, place.start..place.end.min(place.start + 80))?;
    let is_marked = head.windows(VERSION_KEY.len()).any(|text| text == VERSION_KEY.as_bytes());
    let length = head.first_chunk().map(|bytes| u64::from_le_bytes(*bytes) as usize);
    let Some(length) = length.filter(|&length| length <= MAX_HEADER_BYTES && length + 8 <= place.len())
    else {
        return Err(if is_marked { invalid!("{CUT}") } else { invalid!("{FOREIGN}, or is cut short") });
    };
    let start = place.start + 8 + length;
    match serde_json::from_slice(&read(storage, place.start + 8..start)?) {
        Ok(header) => Ok((header, start)),
        Err(error) if is_marked => Err(invalid!("it is damaged: {error}")),
        Err(_) => Err(invalid!("{FOREIGN}, or its first bytes are damaged")),
    }
}

fn verified_checksum(storage: &dyn Storage, place: Range<usize>) -> Result<u64> {
    let body_end = place.end - 8;
    let mut hash = Xxh3::new();
    let mut buffer = vec![0; CHUNK_BYTES.min(place.len())];
    for start in (place.start..body_end).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(body_end - start)];
        storage.read_at(start, chunk)?;
        hash.update(chunk);
    }
    let is_intact = read(storage, body_end..place.end)? == hash.digest().to_le_bytes();
    ensure!(is_intact, "it is damaged: its checksum does not match");
    Ok(hash.digest())
}

impl<'a> Archive<'a> {
    pub fn open(storage: &'a dyn Storage) -> Result<Self> {
        Self::at(storage, 0..storage.size()?)
    }

    fn at(storage: &'a dyn Storage, place: Range<usize>) -> Result<Self> {
        let (header, start) = read_header(storage, &place)?;
        let version = header.metadata().as_ref().and_then(|entries| entries.get(VERSION_KEY));
        let version = version.ok_or_else(|| invalid!("{FOREIGN}"))?;
        let version: u32 = version.parse().map_err(|_| damaged(VERSION_KEY))?;
        ensure!(
            version <= FORMAT_VERSION,
            "it has the newer format {version}, and this release reads up to {FORMAT_VERSION}; upgrade manyhot"
        );
        ensure!(header.data_len() == place.end - start, "{CUT}");
        let checksum = verified_checksum(storage, place)?;
        Ok(Self { storage, header, start, supplied: HashMap::new(), version, checksum })
    }

    /// The whole file that an array holds.
    pub fn member(&self, name: &str) -> Result<Self> {
        Self::at(self.storage, self.place::<u8>(name)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.info(name).is_some() || self.supplied.contains_key(name)
    }

    /// Adds an array that a file of an older format lacks. One that it has stays.
    pub fn supply<T: Element>(&mut self, name: &str, items: &[T]) {
        if !self.has(name) {
            self.supplied.insert(name.to_owned(), bytemuck::cast_slice(items).to_vec());
        }
    }

    fn place<T: Element>(&self, name: &str) -> Result<Range<usize>> {
        let info = self.header.info(name).filter(|info| info.dtype == T::DTYPE);
        let (start, end) = info.ok_or_else(|| damaged(name))?.data_offsets;
        Ok(self.start + start..self.start + end)
    }

    fn locate<T: Element>(&self, name: &str) -> Result<(&dyn Storage, Range<usize>)> {
        match self.supplied.get(name) {
            Some(bytes) => Ok((bytes, 0..bytes.len())),
            None => Ok((self.storage, self.place::<T>(name)?)),
        }
    }

    pub fn length<T: Element>(&self, name: &str) -> Result<usize> {
        Ok(self.locate::<T>(name)?.1.len() / size_of::<T>())
    }

    /// Fills `out` with an array's items from `first` on.
    pub fn read_into<T: Element>(&self, name: &str, first: usize, out: &mut [T]) -> Result<()> {
        sound(name, first + out.len() <= self.length::<T>(name)?)?;
        let (storage, place) = self.locate::<T>(name)?;
        Ok(storage.read_at(place.start + first * size_of::<T>(), bytemuck::cast_slice_mut(out))?)
    }

    pub fn take<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        self.take_part(name, 0, self.length::<T>(name)?, |_| true)
    }

    /// Takes an array that must have `length` items, each of them `valid`.
    pub fn take_checked<T: Element>(
        &self,
        name: &str,
        length: usize,
        valid: impl Fn(T) -> bool,
    ) -> Result<Vec<T>> {
        sound(name, self.length::<T>(name)? == length)?;
        self.take_part(name, 0, length, valid)
    }

    pub fn take_array<T: Element, const N: usize>(
        &self,
        name: &str,
        valid: impl Fn(T) -> bool,
    ) -> Result<[T; N]> {
        self.take_checked(name, N, valid)?.try_into().map_err(|_| damaged(name))
    }

    /// Takes `length` valid items from `first` on.
    pub fn take_part<T: Element>(
        &self,
        name: &str,
        first: usize,
        length: usize,
        valid: impl Fn(T) -> bool,
    ) -> Result<Vec<T>> {
        let mut items = zeroed(length)?;
        self.read_into(name, first, &mut items)?;
        sound(name, items.iter().fold(true, |all, &item| all & valid(item))).map(|()| items)
    }

    /// Visits an array of `rows` rows of `width` valid items, a few rows at a time. `visit` is given
    /// the number of the first of them.
    pub fn each_chunk<T: Element>(
        &self,
        name: &str,
        [rows, width]: [usize; 2],
        valid: impl Fn(T) -> bool,
        mut visit: impl FnMut(usize, &[T]),
    ) -> Result<()> {
        sound(name, rows.checked_mul(width) == Some(self.length::<T>(name)?))?;
        let at_once = CHUNK_BYTES.div_ceil(width * size_of::<T>());
        for first in (0..rows).step_by(at_once) {
            visit(first, &self.take_part(name, first * width, at_once.min(rows - first) * width, &valid)?);
        }
        Ok(())
    }

    pub fn take_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.take::<u8>(name)?).map_err(|error| invalid!("it is damaged: {error}"))
    }
}
