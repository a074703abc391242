//! Appends to the output of one run, inside its supervisor.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use muster_model::RunId;

use super::segment::{self, OFFSET_BYTES};

/// Which of its two streams a job has written to.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// Writes one run's segments. A run that prints nothing gets no file.
pub struct OutputWriter<'a> {
    directory: &'a Path,
    run: RunId,
    segment_bytes: u64,
    current: Option<CurrentSegment>,
    written_bytes: u64,
    /// How much the attached reader has, if there is one.
    reader_offset: Option<u64>,
}

struct CurrentSegment {
    number: u64,
    start: u64,
    data: File,
    switches: Option<File>,
    stream: OutputStream,
    /// The data and the switches together.
    filled_bytes: u64,
}

impl<'a> OutputWriter<'a> {
    pub fn new(directory: &'a Path, run: RunId, max_bytes: u64) -> Self {
        let segment_bytes = (max_bytes / 2).max(1);
        Self { directory, run, segment_bytes, current: None, written_bytes: 0, reader_offset: None }
    }

    /// Keeps all output from this offset on, or with `None` only as much as the limit allows.
    pub fn set_reader_offset(&mut self, offset: Option<u64>) {
        self.reader_offset = offset;
    }

    /// Whether the run has all the room that it may have. Whatever is written nevertheless goes beyond its limit.
    pub fn must_wait_for_reader(&self) -> bool {
        self.current.as_ref().is_some_and(|current| {
            current.filled_bytes >= self.segment_bytes && self.reader_offset.is_some_and(|read| read < current.start)
        })
    }

    /// The file that is being written.
    pub fn file(&self) -> Option<&File> {
        self.current.as_ref().map(|current| &current.data)
    }

    pub fn write(&mut self, stream: OutputStream, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let is_full = self.current.as_ref().is_none_or(|current| current.filled_bytes >= self.segment_bytes);
            if is_full && !self.must_wait_for_reader() {
                self.begin_segment()?;
            }
            let current = self.current.as_mut().expect("a segment has begun");
            let room = self.segment_bytes.checked_sub(current.filled_bytes).filter(|&room| room > 0);
            if current.stream != stream {
                let switches = match &mut current.switches {
                    Some(file) => file,
                    absent => {
                        let path = segment::path(self.directory, self.run, current.number);
                        absent.insert(File::create(segment::switches_path(&path))?)
                    }
                };
                switches.write_all(&self.written_bytes.to_be_bytes())?;
                current.stream = stream;
                current.filled_bytes += OFFSET_BYTES;
            }
            let (part, rest) = data.split_at(room.map_or(data.len(), |room| data.len().min(room as usize)));
            current.data.write_all(part)?;
            current.filled_bytes += part.len() as u64;
            self.written_bytes += part.len() as u64;
            data = rest;
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<()> {
        let number = self.current.as_ref().map_or(0, |current| current.number + 1);
        let path = segment::path(self.directory, self.run, number);
        // The old file is removed and not truncated, so that a reader never sees a mixture of the two.
        let _ = segment::remove(&path);
        let start = self.written_bytes;
        let mut data = File::create(path)?;
        data.write_all(&start.to_be_bytes())?;
        let stream = OutputStream::Stdout;
        self.current = Some(CurrentSegment { number, start, data, switches: None, stream, filled_bytes: 0 });
        Ok(())
    }
}
