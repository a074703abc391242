//! Names, reads and removes the files of one segment of a run's output.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_model::RunId;
use muster_proto::v1::ByteRange;

/// The size of a segment's header, and of each of its switches.
pub const OFFSET_BYTES: u64 = 8;

pub const SWITCHES_EXTENSION: &str = "switches";

/// A piece ends after this many switches, which bounds the size of its message.
const MAX_SWITCHES_IN_PIECE: usize = 50_000;

pub fn path(directory: &Path, run: RunId, number: u64) -> PathBuf {
    directory.join(format!("{run}.{}", number % 2))
}

pub fn switches_path(segment: &Path) -> PathBuf {
    segment.with_added_extension(SWITCHES_EXTENSION)
}

/// The data goes first, so that a reader whose data is still there knows that it has had the right switches.
pub fn remove(segment: &Path) -> io::Result<()> {
    fs::remove_file(segment)?;
    let _ = fs::remove_file(switches_path(segment));
    Ok(())
}

/// An open file, which holds a run's output from the offset `start` up to `end`.
pub struct OutputSegment {
    path: PathBuf,
    file: File,
    pub start: u64,
    pub end: u64,
}

impl OutputSegment {
    /// Returns `None` if the file does not exist, or has no header yet.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        match Self::read_header(path) {
            Ok(segment) => Ok(Some(segment)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read_header(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut header = [0; OFFSET_BYTES as usize];
        file.read_exact(&mut header)?;
        let start = u64::from_be_bytes(header);
        let end = start.saturating_add(file.metadata()?.len() - OFFSET_BYTES);
        Ok(Self { path: path.into(), file, start, end })
    }

    pub fn into_path(self) -> PathBuf {
        self.path
    }

    /// Returns up to `max_bytes` from the offset `from`, and which of them are standard error. Returns `None` if the
    /// segment has been removed meanwhile.
    pub fn read(mut self, from: u64, max_bytes: u32) -> io::Result<Option<(Vec<u8>, Vec<ByteRange>)>> {
        // A switch is written before its data, so none is missing up to `end`.
        let switches = self.read_switches()?;
        if self.file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        let passed = switches.partition_point(|&switch| switch <= from);
        let last_allowed = switches.get(passed + MAX_SWITCHES_IN_PIECE).copied().unwrap_or(u64::MAX);
        let to = self.end.min(from.saturating_add(max_bytes.into())).min(last_allowed).max(from);

        let mut data = Vec::new();
        self.file.seek(SeekFrom::Start(OFFSET_BYTES + from - self.start))?;
        self.file.take(to - from).read_to_end(&mut data)?;
        let within_piece = |offset: u64| offset.saturating_sub(from).min(data.len() as u64) as u32;
        let ranges = switches.chunks(2).skip(passed / 2).map(|pair| ByteRange {
            start: within_piece(pair[0]),
            end: within_piece(pair.get(1).copied().unwrap_or(to)),
        });
        let ranges = ranges.take_while(|range| range.start < range.end).collect();
        Ok(Some((data, ranges)))
    }

    fn read_switches(&self) -> io::Result<Vec<u64>> {
        match fs::read(switches_path(&self.path)) {
            Ok(bytes) => Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
