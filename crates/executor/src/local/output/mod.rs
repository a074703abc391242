//! Keeps what local runs print on disk, within one limit for each run and another for all runs that have ended.
//!
//! A run's output is a stream of bytes, and readers address it by offset. The stream is cut into *segments* of half the
//! run's limit, which are written in turn to two files, `RUN.0` and `RUN.1`. So a new segment replaces the last but
//! one. A file starts with a header: the offset of its first byte, as a big-endian `u64`.
//!
//! A segment begins with standard output. If it has any standard error, a file beside it, `RUN.0.switches`, lists the
//! offsets at which one gives way to the other, in the same form.
//!
//! The run's supervisor writes the files, with `writer`, and goes on while the executor is away. The executor reads and
//! evicts them, with `store`.

mod segment;
mod store;
mod writer;

pub use self::store::OutputStore;
pub use self::writer::{OutputStream, OutputWriter};

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use muster_model::RunId;

    use super::OutputStream::{Stderr, Stdout};
    use super::*;

    #[derive(Default)]
    struct ReadOutput {
        dropped_bytes: u64,
        kept: Vec<u8>,
        stderr: Vec<u8>,
    }

    fn open(directory: &Path, max_kept_bytes: u64) -> OutputStore {
        OutputStore::open(directory.into(), max_kept_bytes, Default::default()).unwrap()
    }

    fn read_from(store: &OutputStore, run: RunId, mut offset: u64) -> ReadOutput {
        let mut read = ReadOutput::default();
        loop {
            let piece = store.read(run, offset, 7).unwrap();
            offset = piece.next_offset;
            read.dropped_bytes += piece.dropped_bytes;
            if piece.data.is_empty() {
                return read;
            }
            for range in piece.stderr_ranges {
                read.stderr.extend(&piece.data[range.start as usize..range.end as usize]);
            }
            read.kept.extend(piece.data);
        }
    }

    #[test]
    fn a_run_keeps_the_end_of_its_output_and_counts_the_rest() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), u64::MAX);
        for chunk_bytes in 1..60 {
            let run = RunId(chunk_bytes as u128);
            let text: Vec<u8> = (0..=200).collect();
            let mut writer = OutputWriter::new(directory.path(), run, 40);
            for (index, chunk) in text.chunks(chunk_bytes).enumerate() {
                writer.write(Stdout, chunk).unwrap();
                let written = text.len().min((index + 1) * chunk_bytes);
                let ReadOutput { dropped_bytes, kept, .. } = read_from(&store, run, 0);
                assert_eq!(kept, text[dropped_bytes as usize..written]);
                assert!((written.min(20)..=40).contains(&kept.len()));
            }
        }
    }

    #[test]
    fn standard_error_is_told_apart_in_every_segment_and_piece() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), u64::MAX);
        let mut writer = OutputWriter::new(directory.path(), RunId(1), 200);
        for step in 0..300 {
            let (stream, letter) = if step % 5 < 2 { (Stderr, b'e') } else { (Stdout, b'o') };
            writer.write(stream, &vec![letter; 1 + step % 23]).unwrap();
            let ReadOutput { mut kept, stderr, .. } = read_from(&store, RunId(1), 0);
            kept.retain(|&letter| letter == b'e');
            assert_eq!(stderr, kept);
        }
    }

    #[test]
    fn nothing_is_overwritten_that_an_attached_reader_lacks() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), u64::MAX);
        let mut writer = OutputWriter::new(directory.path(), RunId(1), 40);
        let text: Vec<u8> = (0..=255).cycle().take(2000).collect();
        let mut received = Vec::new();
        let mut waits = 0;
        writer.set_reader_offset(Some(0));
        for chunk in text.chunks(33) {
            if writer.must_wait_for_reader() {
                waits += 1;
                received.extend(read_from(&store, RunId(1), received.len() as u64).kept);
                writer.set_reader_offset(Some(received.len() as u64));
            }
            writer.write(Stdout, chunk).unwrap();
        }
        received.extend(read_from(&store, RunId(1), received.len() as u64).kept);
        assert_eq!(received, text);
        assert!(waits > 20);
    }

    #[test]
    fn the_oldest_output_goes_first_also_after_a_restart_and_never_that_of_a_live_run() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), 60_000);
        for run in (1..=3).map(RunId) {
            OutputWriter::new(directory.path(), run, 1 << 20).write(Stderr, &[b'x'; 20_000]).unwrap();
            store.end_run(run, true);
        }
        let read = [1, 2, 3].map(|run| read_from(&store, RunId(run), 0));
        assert_eq!(read.map(|read| (read.dropped_bytes, read.stderr.len())), [(20_000, 0), (0, 20_000), (0, 20_000)]);
        let store = OutputStore::open(directory.path().into(), 0, [RunId(2)].into_iter().collect()).unwrap();
        assert_eq!(read_from(&store, RunId(2), 0).stderr.len(), 20_000);
        store.end_run(RunId(2), true);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
