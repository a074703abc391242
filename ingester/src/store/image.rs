//! The whole state as one stream of bytes: a checkpoint, or the start of a journal whose past was archived.
//!
//! An image is `MAGIC`, the format version, the [`Progress`], and then a Zstandard frame. That holds each key and row,
//! an empty key, and the digest. Numbers are four bytes, big-endian, and each variable part follows its length.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use super::keys::FAMILIES;
use super::{Batch, FORMAT_VERSION, Progress, Snapshot, Store, decode};
use crate::{Error, chain};

const MAGIC: &[u8] = b"muster state image\n";
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Digest(blake3::Hasher);

impl Digest {
    fn add(&mut self, key: &[u8], row: &[u8]) {
        for part in [key, row] {
            self.0.update(&(part.len() as u64).to_be_bytes()).update(part);
        }
    }
}

impl Snapshot {
    /// A hash of every row. It depends on the journal alone: not on batching, restarts or RocksDB's files.
    pub fn digest(&self) -> Result<chain::Hash, Error> {
        self.for_each_row(|_, _| Ok(()))
    }

    /// Gives the digest.
    pub fn write_image(&self, mut out: impl Write) -> Result<chain::Hash, Error> {
        let progress = postcard::to_stdvec(&self.progress).expect("rows have known lengths");
        let failed = |error: io::Error| Error::Store(format!("cannot write an image of it: {error}"));
        out.write_all(&[MAGIC, &FORMAT_VERSION.to_be_bytes()].concat()).map_err(failed)?;
        write_part(&mut out, &progress).map_err(failed)?;
        let mut rows = BufWriter::new(zstd::Encoder::new(out, 1).map_err(failed)?);
        let digest = self.for_each_row(|key, row| {
            write_part(&mut rows, key).and_then(|()| write_part(&mut rows, row)).map_err(failed)
        })?;
        let finish = || {
            write_part(&mut rows, &[])?;
            write_part(&mut rows, &digest)?;
            rows.into_inner()?.finish()?.flush()
        };
        finish().map(|()| digest).map_err(failed)
    }

    fn for_each_row(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Error>) -> Result<chain::Hash, Error> {
        let mut digest = Digest::default();
        for family in FAMILIES {
            let mut rows = self.rows_of(family);
            while let Some((key, row)) = rows.item() {
                digest.add(key, row);
                visit(key, row)?;
                rows.next();
            }
            rows.status()?;
        }
        Ok(digest.0.finalize().into())
    }
}

/// An image whose heading has been read.
pub struct Image<R> {
    pub progress: Progress,
    rest: R,
}

impl<R: Read> Image<R> {
    pub fn open(mut bytes: R) -> Result<Self, Error> {
        let mut heading = [0; MAGIC.len() + 4];
        bytes.read_exact(&mut heading).map_err(unreadable)?;
        let version = heading.strip_prefix(MAGIC).and_then(|version| version.try_into().ok()).map(u32::from_be_bytes);
        match version.ok_or_else(|| unreadable("it does not start as one"))? {
            FORMAT_VERSION => {}
            version => {
                return Err(unreadable(format_args!(
                    "it has format {version}, and this release reads format {FORMAT_VERSION}"
                )));
            }
        }
        let progress = decode(&read_part(&mut bytes)?).map_err(|_| unreadable("its heading is damaged"))?;
        Ok(Self { progress, rest: bytes })
    }

    /// Makes `directory` the image's state, or else leaves it as it was. Gives the digest.
    pub fn restore(self, directory: &Path) -> Result<chain::Hash, Error> {
        let failed = |error: io::Error| Error::Store(format!("cannot replace {}: {error}", directory.display()));
        let partial = directory.with_extension("partial");
        remove_directory(&partial).map_err(failed)?;
        let digest = self.fill(&partial).inspect_err(|_| drop(remove_directory(&partial)))?;
        remove_directory(directory).and_then(|()| std::fs::rename(&partial, directory)).map_err(failed)?;
        Ok(digest)
    }

    fn fill(self, directory: &Path) -> Result<chain::Hash, Error> {
        let (store, mut digest) = (Store::open(directory)?, Digest::default());
        let (mut batch, mut rows) =
            (Batch::new(store.clone()), BufReader::new(zstd::Decoder::new(self.rest).map_err(unreadable)?));
        while let key @ [_, ..] = &read_part(&mut rows)?[..] {
            let row = read_part(&mut rows)?;
            digest.add(key, &row);
            batch.put_encoded(key, &row);
            if batch.size() > BATCH_BYTES {
                batch.write()?;
            }
        }
        batch.write()?;
        let digest: chain::Hash = digest.0.finalize().into();
        if read_part(&mut rows)? != digest || Snapshot::load(store.clone())?.progress != self.progress {
            return Err(unreadable("its rows do not match its digest and heading"));
        }
        store.flush().map(|()| digest)
    }
}

/// Also if it is absent.
pub fn remove_directory(directory: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(directory)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn write_part(out: &mut impl Write, part: &[u8]) -> io::Result<()> {
    out.write_all(&(part.len() as u32).to_be_bytes())?;
    out.write_all(part)
}

fn read_part(bytes: &mut impl Read) -> Result<Vec<u8>, Error> {
    let mut length = [0; 4];
    bytes.read_exact(&mut length).map_err(unreadable)?;
    // A damaged length must not decide how much is allocated.
    let length = u32::from_be_bytes(length) as usize;
    let mut part = Vec::with_capacity(length.min(BATCH_BYTES));
    let read = bytes.take(length as u64).read_to_end(&mut part).map_err(unreadable)?;
    if read == length { Ok(part) } else { Err(unreadable("it is cut short")) }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("cannot read the image of the state: {cause}"))
}
