//! Where bytes are kept: in memory, or in a file that threads share.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use bytemuck::Pod;

use crate::error::Result;
use crate::memory::zeroed;
use crate::runtime::lock;

pub struct SharedFile(Mutex<File>);

/// Bytes in memory or in a file.
pub trait Storage: Sync {
    fn size(&self) -> io::Result<usize>;
    fn read_at(&self, start: usize, out: &mut [u8]) -> io::Result<()>;
}

impl<T: AsRef<[u8]> + Sync> Storage for T {
    fn size(&self) -> io::Result<usize> {
        Ok(self.as_ref().len())
    }

    fn read_at(&self, start: usize, out: &mut [u8]) -> io::Result<()> {
        self.as_ref().get(start..).unwrap_or_default().read_exact(out)
    }
}

impl Storage for SharedFile {
    fn size(&self) -> io::Result<usize> {
        Ok(lock(&self.0).metadata()?.len() as usize)
    }

    fn read_at(&self, start: usize, out: &mut [u8]) -> io::Result<()> {
        let mut file = lock(&self.0);
        file.seek(SeekFrom::Start(start as u64))?;
        file.read_exact(out)
    }
}

impl SharedFile {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    /// It has no name, so the system removes it however the process ends.
    pub fn temporary() -> Result<Self> {
        Ok(Self(tempfile::tempfile()?.into()))
    }

    /// Appends an array, or overwrites the one that starts `at` some byte. Returns where it starts.
    pub fn write<T: Pod>(&self, items: &[T], at: Option<usize>) -> Result<usize> {
        let mut file = lock(&self.0);
        let start = file.seek(at.map_or(SeekFrom::End(0), |at| SeekFrom::Start(at as u64)))?;
        file.write_all(bytemuck::cast_slice(items)).map_err(|error| {
            let problem = format!("cannot keep the encoded rows in a temporary file ({error})");
            io::Error::new(error.kind(), problem + "; point TMPDIR at a larger disk")
        })?;
        Ok(start as usize)
    }

    /// Some items of the array that starts at a byte.
    pub fn read<T: Pod>(&self, start: usize, range: Range<usize>) -> Result<Vec<T>> {
        let mut items: Vec<T> = zeroed(range.len())?;
        self.read_at(start + range.start * size_of::<T>(), bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }
}
