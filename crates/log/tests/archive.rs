//! How spans are found and replaced in an archive. `tests/faults/test_archive.py` tests it with servers.

use bytes::Bytes;
use muster_log::archive::{Archive, ArchiveExtent, ArchiveLog, ArchiveManifest, ArchiveSpan};
use muster_log::{Error, Log, LogEntry};
use tempfile::TempDir;

/// This is a few records before the end of the first folder.
const BASE: u64 = 99_990;

fn entry(position: u64) -> LogEntry {
    LogEntry { position, time: position as i64, bytes: Bytes::from(position.to_string()) }
}

/// Returns the span after `previous` that goes up to `last`.
fn span_after(previous: &ArchiveSpan, last: u64) -> ArchiveSpan {
    let mut span = ArchiveSpan::after(previous.last(), previous.hash);
    (span.first..=last).for_each(|position| span.push(entry(position)));
    span
}

/// Returns an archive with a sealed span up to each of the positions and an empty tail, and its last span.
fn archive_with(folder: &TempDir, ends: &[u64]) -> (Archive, ArchiveSpan) {
    let archive = Archive::open(folder.path().to_str().unwrap()).unwrap();
    archive.claim(&ArchiveManifest::new([1; 32], BASE, [2; 32])).unwrap();
    let mut span = ArchiveSpan::after(BASE, [2; 32]);
    for &last in ends {
        span = span_after(&span, last);
        assert!(archive.seal(&span).unwrap());
    }
    assert!(archive.write_tail(&span_after(&span, span.last())).unwrap());
    (archive, span)
}

fn read_after(archive: &Archive, position: u64) -> Result<Vec<LogEntry>, Error> {
    let log = ArchiveLog::open(archive.clone())?;
    let mut reader = log.read_after(position)?;
    let mut entries = Vec::new();
    while position + (entries.len() as u64) < log.end()? {
        entries.extend(reader.next_nonempty_batch()?);
    }
    Ok(entries)
}

#[test]
fn reading_starts_at_any_position_and_needs_no_earlier_folder() {
    let folder = TempDir::new().unwrap();
    let (archive, last) = archive_with(&folder, &[99_991, 99_995, 100_000, 100_004, 100_005]);
    archive.write_tail(&span_after(&last, 100_008)).unwrap();
    for position in BASE..=100_008 {
        assert_eq!(read_after(&archive, position).unwrap(), Vec::from_iter((position + 1..=100_008).map(entry)));
    }
    std::fs::remove_dir_all(folder.path().join("spans/0000000000")).unwrap();
    assert_eq!(read_after(&archive, 100_002).unwrap().len(), 6);
    assert!(read_after(&archive, 99_999).unwrap_err().to_string().contains("record 100000 is missing"));
}

#[test]
fn writers_that_race_or_die_never_shorten_the_archive() {
    let folder = TempDir::new().unwrap();
    let (archive, last) = archive_with(&folder, &[99_992]);
    let extent = || archive.extent(BASE).unwrap();
    assert!(archive.write_tail(&span_after(&last, 99_998)).unwrap());

    // A slower writer seals less than the tail has, and a third loses the race for that span.
    let sealed = span_after(&last, 99_995);
    assert!(archive.seal(&sealed).unwrap());
    assert!(!archive.seal(&span_after(&last, 99_996)).unwrap());
    archive.write_tail(&span_after(&sealed, 99_995)).unwrap();
    assert_eq!(extent(), ArchiveExtent { sealed_through: 99_995, end: 99_998 });
    assert_eq!(read_after(&archive, BASE).unwrap().len(), 8);

    // This writer dies before it has written the next tail.
    assert!(archive.seal(&span_after(&sealed, 100_000)).unwrap());
    assert_eq!(extent(), ArchiveExtent { sealed_through: 100_000, end: 100_000 });
    std::fs::remove_dir_all(folder.path().join("tail")).unwrap();
    assert_eq!(extent(), ArchiveExtent { sealed_through: 100_000, end: 100_000 });
}

#[test]
fn a_sound_span_of_another_history_does_not_pass() {
    let folder = TempDir::new().unwrap();
    let (archive, last) = archive_with(&folder, &[99_992]);
    archive.seal(&span_after(&ArchiveSpan::after(last.last(), [3; 32]), 99_995)).unwrap();
    assert!(read_after(&archive, BASE).unwrap_err().to_string().contains("99993 does not follow"));
}

#[test]
fn no_changed_or_shortened_file_reads_as_other_records() {
    let folder = TempDir::new().unwrap();
    let (archive, span) = archive_with(&folder, &[99_995]);
    let path = folder.path().join("spans/0000000000/00000000000000099991.span");
    let file = std::fs::read(&path).unwrap();
    let read_as = |content: &[u8]| {
        std::fs::write(&path, content).unwrap();
        archive.sealed_span(span.first)
    };
    for index in 0..file.len() {
        assert!(matches!(read_as(&file[..index]), Err(Error::ArchiveDamaged { .. })), "cut at {index}");
        let mut changed = file.clone();
        changed[index] ^= 1 << (index % 8);
        // Zstandard ignores a few bits of its own header.
        assert!(read_as(&changed).ok().is_none_or(|read| read.as_ref() == Some(&span)), "byte {index}");
    }
}

#[test]
fn a_span_is_full_at_the_end_of_its_folder() {
    let empty = ArchiveSpan::after(BASE, [2; 32]);
    assert!(!span_after(&empty, 99_999).is_full());
    assert!(span_after(&empty, 100_000).is_full());
    assert!(!ArchiveSpan::after(100_000, [2; 32]).is_full());
}
