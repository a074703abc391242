//! Names, finds and writes the files of an archive.
//!
//! | File | Holds |
//! |---|---|
//! | `archive.json` | The manifest |
//! | `spans/<folder>/<first>.span` | A sealed span. The folder follows from the position |
//! | `tail/<first>-<last>.span` | The records after the sealed spans, perhaps none |
//! | `base/<number>.part` | The checkpoint with which the journal begins, if it has one |
//!
//! Several replicas write without a leader. A file is only created if it is absent, and a sealed span is named by its
//! first position alone, so one writer wins and the others go on from its span. A tail is deleted only after one that
//! goes at least as far has been read back. No step lists more than one folder, however old the archive is.

use std::io::Read;
use std::ops::RangeInclusive;

use tokio_util::sync::CancellationToken;

use super::base;
use super::folder::{ArchiveFolder, absent};
use super::manifest::{ArchiveManifest, FORMAT};
use super::span::{ArchiveSpan, POSITIONS_PER_FOLDER};
use crate::{ArchiveLink, Error};

const MANIFEST: &str = "archive.json";

/// A tail can be replaced while it is being looked for, so it is looked for this often before it counts as missing.
const LOOKS_FOR_A_TAIL: usize = 4;

/// An open archive. Its calls block.
#[derive(Clone)]
pub struct Archive {
    folder: ArchiveFolder,
}

/// How far an archive goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArchiveExtent {
    /// The position of the last record in a sealed span.
    pub sealed_through: u64,
    /// The position of the last record.
    pub end: u64,
}

/// What a tail's name says. Of two tails, the greater makes the other needless.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TailName {
    last: u64,
    first: u64,
}

impl TailName {
    fn parse(file: &str) -> Option<Self> {
        let (first, last) = file.strip_suffix(".span")?.split_once('-')?;
        Some(Self { first: first.parse().ok().filter(|&first| first > 0)?, last: last.parse().ok()? })
    }

    fn path(self) -> String {
        format!("tail/{:020}-{:020}.span", self.first, self.last)
    }
}

fn folder_of(position: u64) -> String {
    format!("spans/{:010}", (position - 1) / POSITIONS_PER_FOLDER)
}

fn sealed_path(first: u64) -> String {
    format!("{}/{first:020}.span", folder_of(first))
}

impl Archive {
    /// Opens a directory or `s3://BUCKET/FOLDER`, and makes nothing.
    pub fn open(location: &str) -> Result<Self, Error> {
        Ok(Self { folder: ArchiveFolder::open(location, false)? })
    }

    /// Like [`Self::open`], but makes the directory if it is absent.
    pub fn open_or_create(location: &str) -> Result<Self, Error> {
        Ok(Self { folder: ArchiveFolder::open(location, true)? })
    }

    /// Makes calls fail once `stop` is cancelled, so that a slow store cannot hold up a start or a shutdown.
    pub fn cancelled_by(mut self, stop: CancellationToken) -> Self {
        self.folder.stop = stop;
        self
    }

    pub fn location(&self) -> &str {
        &self.folder.location
    }

    /// Returns the error for damage that a caller has found.
    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        self.folder.damaged(cause)
    }

    /// Returns the error for a span that does not begin with the hash with which the one before it ends.
    pub fn broken_link(&self, first: u64) -> Error {
        self.damaged(format_args!("the span that begins at position {first} does not follow from the one before it"))
    }

    /// Returns `None` if nothing has been archived here.
    pub fn manifest(&self) -> Result<Option<ArchiveManifest>, Error> {
        self.folder.read(MANIFEST)?.map(|bytes| self.decode_manifest(&bytes)).transpose()
    }

    pub fn existing_manifest(&self) -> Result<ArchiveManifest, Error> {
        self.manifest()?.ok_or_else(|| absent(self.location()))
    }

    /// Returns what a log must know to find this archive again.
    pub fn link(&self) -> Result<ArchiveLink, Error> {
        let ArchiveManifest { identity, base, .. } = self.existing_manifest()?;
        Ok(ArchiveLink { location: self.location().into(), identity, base })
    }

    /// Writes the manifest unless there is one, and returns the one that the archive then has.
    pub fn claim(&self, manifest: &ArchiveManifest) -> Result<ArchiveManifest, Error> {
        let bytes = serde_json::to_vec_pretty(manifest).expect("a manifest has a JSON form");
        self.decode_manifest(&self.folder.create(MANIFEST, bytes.into())?.unwrap_or_default())
    }

    fn decode_manifest(&self, bytes: &[u8]) -> Result<ArchiveManifest, Error> {
        let unreadable = |error: serde_json::Error| {
            self.damaged(format_args!("{MANIFEST} is unreadable ({error}); delete it, and a server writes it again"))
        };
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(unreadable)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| format != u64::from(FORMAT)) {
            let location = self.location();
            return Err(Error::Unusable(format!("the archive in {location} has format {format}, of a later release")));
        }
        serde_json::from_value(json).map_err(unreadable)
    }

    /// Finds out how far the archive goes, which begins after `base`. The records there may yet prove damaged.
    pub fn extent(&self, base: u64) -> Result<ArchiveExtent, Error> {
        let mut tail = None;
        for _ in 0..LOOKS_FOR_A_TAIL {
            if tail.is_none() {
                tail = self.tails()?.into_iter().max();
            }
        }
        let mut sealed_through = match tail {
            Some(tail) => tail.first - 1,
            // An archive is without a tail only when it is new, or has lost that file.
            None => self.sealed_starts("spans")?.last().map_or(base, |first| first - 1),
        };
        // A writer may have sealed a span and then died, before it could write the tail that follows.
        loop {
            match self.sealed_span(sealed_through + 1) {
                Ok(Some(span)) => sealed_through = span.last(),
                Ok(None) => break,
                // The span has at least one record, and whoever reads that learns of the damage.
                Err(Error::ArchiveDamaged { .. }) => {
                    let end = tail.map_or(0, |tail| tail.last).max(sealed_through + 1);
                    return Ok(ArchiveExtent { sealed_through, end });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(ArchiveExtent { sealed_through, end: tail.map_or(0, |tail| tail.last).max(sealed_through) })
    }

    fn tails(&self) -> Result<Vec<TailName>, Error> {
        Ok(self.folder.list("tail")?.iter().filter_map(|file| TailName::parse(file)).collect())
    }

    /// Returns the first position of each sealed span below `folder`, in order.
    fn sealed_starts(&self, folder: &str) -> Result<Vec<u64>, Error> {
        let files = self.folder.list(folder)?;
        let starts = files.iter().filter_map(|file| file.strip_suffix(".span")?.parse().ok());
        let mut starts: Vec<u64> = starts.filter(|&first| first > 0).collect();
        starts.sort_unstable();
        Ok(starts)
    }

    /// Returns the positions that lie with `position` between the starts of two sealed spans, or the folder's bounds.
    /// Unless a span is missing, those are the positions of the span that has `position`.
    pub fn bounds_around(&self, position: u64) -> Result<RangeInclusive<u64>, Error> {
        let before_folder = (position - 1) / POSITIONS_PER_FOLDER * POSITIONS_PER_FOLDER;
        let starts = self.sealed_starts(&folder_of(position))?;
        let (earlier, later) = starts.split_at(starts.partition_point(|&first| first <= position));
        let first = earlier.last().copied().unwrap_or(before_folder + 1);
        Ok(first..=later.first().map_or(before_folder + POSITIONS_PER_FOLDER, |next| next - 1))
    }

    /// Returns the sealed span that begins at `first`, if there is one.
    pub fn sealed_span(&self, first: u64) -> Result<Option<ArchiveSpan>, Error> {
        let path = sealed_path(first);
        match self.read_span(&path, first)? {
            Some(span) if span.entries.is_empty() => Err(self.damaged(format_args!("{path} has no record"))),
            span => Ok(span),
        }
    }

    fn read_span(&self, path: &str, first: u64) -> Result<Option<ArchiveSpan>, Error> {
        let damaged = || self.damaged(format_args!("{path} does not hold what was written to it"));
        self.folder.read(path)?.map(|file| ArchiveSpan::decode(&file, first).ok_or_else(damaged)).transpose()
    }

    /// Returns the span that has the record at `position`, which the caller knows to have been archived.
    pub fn span_with(&self, position: u64) -> Result<ArchiveSpan, Error> {
        // Whoever reads in order asks for the start of a span, which takes no listing.
        if let Some(span) = self.sealed_span(position)? {
            return Ok(span);
        }
        let has_position = |span: &ArchiveSpan| span.entry(position).is_some();
        for _ in 0..LOOKS_FOR_A_TAIL {
            let tail = self.tails()?.into_iter().filter(|tail| (tail.first..=tail.last).contains(&position)).max();
            if let Some(tail) = tail
                && let Some(span) = self.read_span(&tail.path(), tail.first)?.filter(has_position)
            {
                return Ok(span);
            }
            if let Some(span) = self.sealed_span(*self.bounds_around(position)?.start())?.filter(has_position) {
                return Ok(span);
            }
        }
        Err(self.damaged(format_args!("the span with record {position} is missing from {}", folder_of(position))))
    }

    /// Writes a sealed span and reads it back. Returns false if another writer has sealed a different one there.
    pub fn seal(&self, span: &ArchiveSpan) -> Result<bool, Error> {
        self.write_span(&sealed_path(span.first), span)
    }

    /// Writes the tail and reads it back, and then deletes the tails that go no further. Returns false if another
    /// writer has archived different records at these positions.
    pub fn write_tail(&self, span: &ArchiveSpan) -> Result<bool, Error> {
        let name = TailName { first: span.first, last: span.last() };
        match self.write_span(&name.path(), span) {
            Ok(true) => {}
            // Another replica may have replaced the tail before it could be read back.
            Err(_) if self.tails()?.iter().any(|&other| other > name) => return Ok(false),
            outcome => return outcome,
        }
        for earlier in self.tails()?.into_iter().filter(|&earlier| earlier < name) {
            self.folder.delete(&earlier.path())?;
        }
        Ok(true)
    }

    /// A file that is there already stays, unless it is damaged.
    fn write_span(&self, path: &str, span: &ArchiveSpan) -> Result<bool, Error> {
        let file = span.encode();
        let gone = || self.folder.unavailable(format_args!("{path} was written, and cannot be read back"));
        let stored = self.folder.create(path, file.clone())?.ok_or_else(gone)?;
        match ArchiveSpan::decode(&stored, span.first) {
            Some(stored) => Ok(stored == *span),
            None => self.folder.replace(path, file).map(|()| true),
        }
    }

    /// Stores the checkpoint with which the journal begins, and reads it back.
    pub fn write_base_checkpoint(&self, checkpoint: &mut dyn Read) -> Result<(), Error> {
        base::write(&self.folder, checkpoint)
    }

    /// Reads the checkpoint with which the journal begins.
    pub fn base_checkpoint(&self) -> Result<Box<dyn Read + Send>, Error> {
        base::read(&self.folder)
    }
}
