//! Keeps what local runs print on disk, within one limit for each run and another for all runs that have ended.
//!
//! A run's output is a stream of bytes, and readers address it by offset. The stream is cut into *segments* of half the
//! run's limit, which are written in turn to two files, `RUN.0` and `RUN.1`. So a new segment replaces the last but
//! one. A file starts with a header: the offset of its first byte, as a big-endian `u64`.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use muster_model::RunId;
use muster_proto::v1::OutputReply;
use parking_lot::Mutex;

const HEADER_BYTES: u64 = 8;

/// What even the smallest file takes on disk.
const BLOCK_BYTES: u64 = 4096;

/// The directory of output files.
pub struct OutputStore {
    directory: PathBuf,
    segment_bytes: u64,
    kept: Mutex<KeptFiles>,
    /// The runs that have a writer.
    writing: Mutex<HashSet<RunId>>,
}

impl OutputStore {
    /// Files that an earlier process has left count as the output of runs that have ended.
    pub fn open(directory: PathBuf, max_bytes_per_run: u64, max_kept_bytes: u64) -> io::Result<Self> {
        let mut by_age = Vec::new();
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            by_age.push((metadata.modified()?, KeptFile { path: entry.path(), length: metadata.len() }));
        }
        by_age.sort_unstable();
        let mut kept = KeptFiles { files: VecDeque::new(), disk_bytes: 0, max_disk_bytes: max_kept_bytes };
        for (_, file) in by_age {
            kept.add(file);
        }
        Ok(Self {
            directory,
            segment_bytes: (max_bytes_per_run / 2).max(1),
            kept: Mutex::new(kept),
            writing: Mutex::default(),
        })
    }

    /// Returns the writer of a run's output. A run that prints nothing gets no file.
    pub fn writer(&self, run: RunId) -> OutputWriter<'_> {
        self.writing.lock().insert(run);
        OutputWriter { store: self, run, file: None, written_bytes: 0, has_failed: false }
    }

    /// Reads up to `max_bytes` of one segment, from `offset` or else from the first byte after it that is still kept.
    /// This blocks.
    pub fn read(&self, run: RunId, offset: u64, max_bytes: u32) -> io::Result<OutputReply> {
        let may_grow = self.writing.lock().contains(&run);
        let mut segments = Vec::new();
        for number in 0..2 {
            segments.extend(OutputSegment::open(&self.segment_path(run, number))?);
        }
        segments.sort_unstable_by_key(|segment| (segment.start, segment.end));
        let mut from = offset.max(segments.last().map_or(0, |segment| segment.start));
        let mut data = Vec::new();
        if let Some(mut segment) = segments.into_iter().find(|segment| segment.end > offset.max(segment.start)) {
            from = offset.max(segment.start);
            segment.file.seek(SeekFrom::Start(HEADER_BYTES + from - segment.start))?;
            segment.file.take(max_bytes.into()).read_to_end(&mut data)?;
        }
        let next_offset = from + data.len() as u64;
        Ok(OutputReply { next_offset, dropped_bytes: from - offset, data, may_grow, ..Default::default() })
    }

    fn segment_path(&self, run: RunId, number: u64) -> PathBuf {
        self.directory.join(format!("{run}.{}", number % 2))
    }
}

/// The files of runs that have ended.
struct KeptFiles {
    /// The oldest comes first.
    files: VecDeque<KeptFile>,
    /// What the files take together, in whole blocks.
    disk_bytes: u64,
    max_disk_bytes: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeptFile {
    path: PathBuf,
    length: u64,
}

impl KeptFiles {
    /// Adds a file, and evicts the oldest ones while the limit is exceeded.
    fn add(&mut self, file: KeptFile) {
        self.push(file);
        while self.disk_bytes > self.max_disk_bytes
            && let Some(oldest) = self.files.pop_front()
        {
            self.evict(oldest);
        }
    }

    fn push(&mut self, file: KeptFile) {
        self.disk_bytes += file.length.next_multiple_of(BLOCK_BYTES);
        self.files.push_back(file);
    }

    /// A segment with data is replaced by a bare header, which tells readers how much is gone. That header joins the
    /// end of the queue, and is removed when its own turn comes.
    fn evict(&mut self, KeptFile { path, length }: KeptFile) {
        self.disk_bytes -= length.next_multiple_of(BLOCK_BYTES);
        let end = OutputSegment::open(&path).ok().flatten().map(|segment| segment.end);
        if fs::remove_file(&path).is_ok()
            && length > HEADER_BYTES
            && let Some(end) = end
            && fs::write(&path, end.to_be_bytes()).is_ok()
        {
            self.push(KeptFile { path, length: HEADER_BYTES });
        }
    }
}

/// An open file, which holds a run's output from the offset `start` up to `end`.
struct OutputSegment {
    file: File,
    start: u64,
    end: u64,
}

impl OutputSegment {
    /// Returns `None` if the file does not exist, or has no header yet.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        match Self::read_header(path) {
            Ok(segment) => Ok(Some(segment)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read_header(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut header = [0; HEADER_BYTES as usize];
        file.read_exact(&mut header)?;
        let start = u64::from_be_bytes(header);
        let end = start.saturating_add(file.metadata()?.len() - HEADER_BYTES);
        Ok(Self { file, start, end })
    }
}

/// Appends to the output of one run. Once the writer is dropped, the run counts as ended, and its files may be evicted.
pub struct OutputWriter<'a> {
    store: &'a OutputStore,
    run: RunId,
    /// The file of the current segment.
    file: Option<File>,
    written_bytes: u64,
    has_failed: bool,
}

impl OutputWriter<'_> {
    /// A failure, such as a full disk, costs the job the rest of its output, and does not end the job.
    pub fn write(&mut self, data: &[u8]) {
        if !self.has_failed
            && let Err(error) = self.append(data)
        {
            tracing::warn!(%error, "the rest of the output of run {} is lost", self.run);
            self.has_failed = true;
        }
    }

    fn append(&mut self, mut data: &[u8]) -> io::Result<()> {
        let segment_bytes = self.store.segment_bytes;
        while !data.is_empty() {
            let filled_bytes = self.written_bytes % segment_bytes;
            if filled_bytes == 0 {
                self.begin_segment()?;
            }
            let (part, rest) = data.split_at(data.len().min((segment_bytes - filled_bytes) as usize));
            self.file.as_mut().expect("a segment has begun").write_all(part)?;
            self.written_bytes += part.len() as u64;
            data = rest;
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<()> {
        let path = self.store.segment_path(self.run, self.written_bytes / self.store.segment_bytes);
        // The old file is removed and not truncated, so that a reader that has it open goes on seeing it whole.
        let _ = fs::remove_file(&path);
        self.file.insert(File::create(path)?).write_all(&self.written_bytes.to_be_bytes())
    }
}

impl Drop for OutputWriter<'_> {
    fn drop(&mut self) {
        self.store.writing.lock().remove(&self.run);
        let segment_bytes = self.store.segment_bytes;
        let segment_count = self.written_bytes.div_ceil(segment_bytes);
        for number in segment_count.saturating_sub(2)..segment_count {
            let path = self.store.segment_path(self.run, number);
            let length = HEADER_BYTES + (self.written_bytes - number * segment_bytes).min(segment_bytes);
            self.store.kept.lock().add(KeptFile { path, length });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many bytes are gone, and those that are kept.
    fn read_all(store: &OutputStore, run: RunId) -> (u64, Vec<u8>) {
        let mut offset = 0;
        let mut dropped = 0;
        let mut kept = Vec::new();
        loop {
            let piece = store.read(run, offset, 7).unwrap();
            offset = piece.next_offset;
            dropped += piece.dropped_bytes;
            if piece.data.is_empty() {
                return (dropped, kept);
            }
            kept.extend(piece.data);
        }
    }

    #[test]
    fn a_run_keeps_the_end_of_its_output_and_counts_the_rest() {
        let directory = tempfile::tempdir().unwrap();
        let store = OutputStore::open(directory.path().into(), 40, u64::MAX).unwrap();
        for chunk_bytes in 1..60 {
            let run = RunId(chunk_bytes as u128);
            let text: Vec<u8> = (0..=200).collect();
            let mut writer = store.writer(run);
            for (index, chunk) in text.chunks(chunk_bytes).enumerate() {
                writer.write(chunk);
                let written = text.len().min((index + 1) * chunk_bytes);
                let (dropped, kept) = read_all(&store, run);
                assert_eq!(kept, text[dropped as usize..written]);
                assert!((written.min(20)..=40).contains(&kept.len()));
            }
        }
    }

    #[test]
    fn the_oldest_output_goes_first_also_after_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let open = |max_kept_bytes| OutputStore::open(directory.path().into(), 1 << 20, max_kept_bytes).unwrap();
        let store = open(50_000);
        for run in 1..=3 {
            store.writer(RunId(run)).write(&[b'x'; 20_000]);
        }
        let lengths = [1, 2, 3].map(|run| read_all(&store, RunId(run))).map(|(dropped, kept)| (dropped, kept.len()));
        assert_eq!(lengths, [(20_000, 0), (0, 20_000), (0, 20_000)]);
        open(0);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
