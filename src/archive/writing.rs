//! Writing a model file from the model's own memory.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::format::{CHECKSUM, CHUNK_BYTES, Element, FORMAT_VERSION, VERSION_KEY};
use crate::error::Result;
use crate::memory::with_capacity;

type WriteBytes<'a> = Box<dyn Fn(&mut dyn Write) -> io::Result<()> + 'a>;

struct PendingArray<'a> {
    dtype: Dtype,
    bytes: usize,
    write: WriteBytes<'a>,
}

/// The arrays of a file that is yet to be written.
#[derive(Default)]
pub struct Parts<'a>(BTreeMap<String, PendingArray<'a>>);

struct HashingWriter<'a> {
    out: &'a mut dyn Write,
    hash: Xxh3,
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.hash.update(chunk);
        self.out.write_all(chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<'a> Parts<'a> {
    /// Adds an array of `length` items, whose bytes `write` will give.
    pub fn put_with<T: Element>(
        &mut self,
        name: &str,
        length: usize,
        write: impl Fn(&mut dyn Write) -> io::Result<()> + 'a,
    ) {
        let bytes = length * size_of::<T>();
        self.0.insert(name.to_owned(), PendingArray { dtype: T::DTYPE, bytes, write: Box::new(write) });
    }

    pub fn put<T: Element>(&mut self, name: &str, items: impl Into<Cow<'a, [T]>>) {
        let items = items.into();
        self.put_with::<T>(name, items.len(), move |out| out.write_all(bytemuck::cast_slice(&items)));
    }

    /// Adds an array that is never whole in memory.
    pub fn stream<T: Element, Items: Iterator<Item = T>>(
        &mut self,
        name: &str,
        length: usize,
        items: impl Fn() -> Items + 'a,
    ) {
        self.put_with::<T>(name, length, move |out| {
            let mut items = items();
            loop {
                let chunk: Vec<T> = items.by_ref().take(CHUNK_BYTES / size_of::<T>()).collect();
                if chunk.is_empty() {
                    return Ok(());
                }
                out.write_all(bytemuck::cast_slice(&chunk))?;
            }
        });
    }

    pub fn put_json(&mut self, name: &str, value: &impl Serialize) {
        self.put(name, serde_json::to_vec(value).expect("descriptions have only text for keys"));
    }

    /// Adds a whole file as one array.
    pub fn nest(&mut self, name: &str, member: Self) {
        self.put_with::<u8>(name, member.size(), move |out| member.write(out));
    }

    /// The widest first, as safetensors has them, so that each array is aligned.
    fn in_file_order(&self) -> Vec<(&String, &PendingArray<'a>)> {
        let mut parts = Vec::from_iter(&self.0);
        parts.sort_by_key(|(_, part)| Reverse(part.dtype));
        parts
    }

    fn header(&self) -> Vec<u8> {
        let checksum = PendingArray { dtype: Dtype::U8, bytes: 8, write: Box::new(|_| Ok(())) };
        let parts = self.in_file_order().into_iter().map(|(name, part)| (name.as_str(), part));
        let mut places = Vec::new();
        let mut start = 0;
        for (name, part) in parts.chain([(CHECKSUM, &checksum)]) {
            let data_offsets = (start, start + part.bytes);
            let shape = vec![8 * part.bytes / part.dtype.bitsize()];
            places.push((name.to_owned(), TensorInfo { dtype: part.dtype, shape, data_offsets }));
            start += part.bytes;
        }
        let version = HashMap::from([(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string())]);
        let metadata = Metadata::new(Some(version), places).expect("the arrays follow one another");
        let mut text = serde_json::to_vec(&metadata).expect("it has only text for keys");
        text.resize(text.len().next_multiple_of(8), b' ');
        [&(text.len() as u64).to_le_bytes(), &text[..]].concat()
    }

    fn size(&self) -> usize {
        self.header().len() + self.0.values().map(|part| part.bytes).sum::<usize>() + 8
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut buffered = BufWriter::with_capacity(CHUNK_BYTES, HashingWriter { out, hash: Xxh3::new() });
        buffered.write_all(&self.header())?;
        for (_, part) in self.in_file_order() {
            (part.write)(&mut buffered)?;
        }
        let HashingWriter { out, hash } = buffered.into_inner().map_err(io::IntoInnerError::into_error)?;
        out.write_all(&hash.digest().to_le_bytes())
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = with_capacity(self.size())?;
        self.write(&mut bytes)?;
        Ok(bytes)
    }
}
