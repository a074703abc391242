//! Reads runs' output for the executor, and evicts the oldest of those that have ended.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use muster_model::RunId;
use muster_proto::v1::OutputReply;
use parking_lot::Mutex;

use super::segment::{self, OutputSegment, SWITCHES_EXTENSION};

/// What even the smallest file takes on disk.
const BLOCK_BYTES: u64 = 4096;

/// The directory of output files.
pub struct OutputStore {
    directory: PathBuf,
    kept: Mutex<KeptSegments>,
    /// The runs whose supervisors may still write.
    live: Mutex<HashSet<RunId>>,
    /// The runs whose supervisors could not write all of their output.
    incomplete: Mutex<HashSet<RunId>>,
}

impl OutputStore {
    /// Files that an earlier process has left count as the output of runs that have ended, unless they are `live`.
    pub fn open(directory: PathBuf, max_kept_bytes: u64, live: HashSet<RunId>) -> io::Result<Self> {
        let is_live = |path: &Path| {
            path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).is_some_and(|run: RunId| live.contains(&run))
        };
        let mut by_age = Vec::new();
        for entry in fs::read_dir(&directory)? {
            let path = entry?.path();
            // A supervisor may remove a file at any time.
            if path.extension().is_none_or(|extension| extension != SWITCHES_EXTENSION)
                && !is_live(&path)
                && let Ok(metadata) = path.metadata()
            {
                by_age.push((metadata.modified()?, path));
            }
        }
        by_age.sort_unstable();
        let mut kept = KeptSegments { segments: VecDeque::new(), disk_bytes: 0, max_disk_bytes: max_kept_bytes };
        for (_, path) in by_age {
            kept.add(path);
        }
        Ok(Self { directory, kept: Mutex::new(kept), live: Mutex::new(live), incomplete: Mutex::default() })
    }

    pub fn begin_run(&self, run: RunId) {
        self.live.lock().insert(run);
    }

    pub fn mark_incomplete(&self, run: RunId) {
        self.incomplete.lock().insert(run);
    }

    /// From now on the run's files may be evicted. They are looked for only if it `may_have_output`.
    pub fn end_run(&self, run: RunId, may_have_output: bool) {
        self.live.lock().remove(&run);
        if may_have_output {
            for segment in self.open_segments(run).unwrap_or_default() {
                self.kept.lock().add(segment.into_path());
            }
        }
    }

    /// Reads up to `max_bytes` of one segment, from `offset` or else from the first byte after it that is still kept.
    /// This blocks.
    pub fn read(&self, run: RunId, offset: u64, max_bytes: u32) -> io::Result<OutputReply> {
        let may_grow = self.live.lock().contains(&run);
        loop {
            let segments = self.open_segments(run)?;
            let newest_start = segments.last().map_or(0, |segment| segment.start);
            let (from, piece) = match segments.into_iter().find(|segment| segment.end > offset.max(segment.start)) {
                Some(segment) => {
                    let from = offset.max(segment.start);
                    (from, segment.read(from, max_bytes)?)
                }
                None => (offset.max(newest_start), Some(Default::default())),
            };
            let Some((data, stderr_ranges)) = piece else { continue };
            let next_offset = from + data.len() as u64;
            let dropped_bytes = from - offset;
            let mut reply =
                OutputReply { next_offset, dropped_bytes, data, stderr_ranges, may_grow, ..Default::default() };
            if reply.data.is_empty() && self.incomplete.lock().contains(&run) {
                reply
                    .gaps
                    .push("the rest of the output is lost, since the executor could not write it to its disk".into());
            }
            return Ok(reply);
        }
    }

    /// Like [`Self::read`], but first skips ahead to `last_bytes` before the end, unless that is zero.
    pub fn read_near_end(&self, run: RunId, offset: u64, last_bytes: u64, max_bytes: u32) -> io::Result<OutputReply> {
        let newest = if last_bytes > 0 { self.open_segments(run)?.pop() } else { None };
        let from = newest.map_or(0, |segment| segment.end.saturating_sub(last_bytes)).max(offset);
        Ok(OutputReply { skipped_bytes: from - offset, ..self.read(run, from, max_bytes)? })
    }

    /// Returns the run's segments, the older first.
    fn open_segments(&self, run: RunId) -> io::Result<Vec<OutputSegment>> {
        let open = |number| OutputSegment::open(&segment::path(&self.directory, run, number));
        // The supervisor may fill one segment and begin the next between two looks, which would seem to leave a gap. So
        // the first file gets a second look, and it is that look which counts if the other file is newer.
        let first = open(0)?;
        let second = open(1)?;
        let is_first_older =
            second.as_ref().is_some_and(|second| first.as_ref().is_none_or(|first| first.start < second.start));
        let first = if is_first_older { open(0)? } else { first };
        let mut segments: Vec<_> = first.into_iter().chain(second).collect();
        segments.sort_unstable_by_key(|segment| (segment.start, segment.end));
        Ok(segments)
    }
}

/// The segments of runs that have ended.
struct KeptSegments {
    /// The oldest comes first.
    segments: VecDeque<KeptSegment>,
    disk_bytes: u64,
    max_disk_bytes: u64,
}

struct KeptSegment {
    path: PathBuf,
    /// What its files take, in whole blocks.
    disk_bytes: u64,
}

impl KeptSegments {
    /// Adds a segment, and evicts the oldest ones while the limit is exceeded.
    fn add(&mut self, path: PathBuf) {
        self.push(path);
        while self.disk_bytes > self.max_disk_bytes
            && let Some(oldest) = self.segments.pop_front()
        {
            self.evict(oldest);
        }
    }

    fn push(&mut self, path: PathBuf) {
        let size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len().next_multiple_of(BLOCK_BYTES));
        let disk_bytes = size(&path) + size(&segment::switches_path(&path));
        self.disk_bytes += disk_bytes;
        self.segments.push_back(KeptSegment { path, disk_bytes });
    }

    /// A segment with data is replaced by a bare header, which tells readers how much is gone. That header joins the
    /// end of the queue, and is removed when its own turn comes.
    fn evict(&mut self, KeptSegment { path, disk_bytes }: KeptSegment) {
        self.disk_bytes -= disk_bytes;
        let with_data = OutputSegment::open(&path).ok().flatten().filter(|segment| segment.end > segment.start);
        let header = with_data.map(|segment| segment.end.to_be_bytes());
        if segment::remove(&path).is_ok() && header.is_some_and(|header| fs::write(&path, header).is_ok()) {
            self.push(path);
        }
    }
}
