//! With checkpoints, the spans between them are audited side by side. That gives the result of one pass through the
//! journal, and trusts no checkpoint.

use muster_audit::{AuditReport, AuditRequest, AuditResult, Check, audit_with};
use muster_log::{LogEntry, MemoryLog};
use muster_proto::state::entry::Kind;
use muster_replay::{CheckpointStore, Period, Until};
use prost::Message;
use tempfile::TempDir;

use super::audit::{audit, forge_all, random_journal, round_in};
use crate::fold::checkpoints::folded;

/// A folder with a checkpoint of the journal at each of these positions.
pub fn checkpoints_at(entries: &[LogEntry], positions: &[u64]) -> (TempDir, CheckpointStore) {
    let folder = tempfile::tempdir().unwrap();
    let checkpoints = CheckpointStore::open(folder.path().to_str().unwrap()).unwrap();
    for &position in positions {
        checkpoints.write(folded(&entries[..position as usize]).snapshot()).unwrap();
    }
    (folder, checkpoints)
}

fn audit_spans(entries: &[LogEntry], checkpoints: &CheckpointStore, period: Period) -> AuditReport {
    let request = AuditRequest { period, checkpoints: Some(checkpoints), ..Default::default() };
    audit_with(&MemoryLog::new(entries.to_vec()), &request, |_, _| ()).unwrap()
}

/// The positions of the rounds that other records have overtaken. A span that ends just before one has its state.
pub fn overtaken_rounds(entries: &[LogEntry]) -> Vec<u64> {
    let is_overtaken =
        |entry: &&LogEntry| round_in(entry).is_some_and(|round| round.position_read < entry.position - 1);
    entries.iter().filter(is_overtaken).map(|entry| entry.position).collect()
}

/// Rewrites the checkpoint at `position`, with one entry changed and with digests that agree. See `formats.md`.
fn forge_checkpoint(folder: &TempDir, position: u64, change: impl Fn(&mut Kind) -> bool) {
    fn next_part<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
        let length = u32::from_be_bytes(bytes.split_off(..4).unwrap().try_into().unwrap());
        bytes.split_off(..length as usize).unwrap()
    }
    let as_part = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let mut paths = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path());
    let path = paths.find(|path| path.to_str().unwrap().contains(&format!("-{position:020}-"))).unwrap();
    let file = std::fs::read(&path).unwrap();
    let mut rest = &file[b"muster state image\n".len() + 4..];
    let heading = next_part(&mut rest);
    let mut block = muster_proto::state::Block::decode(next_part(&mut &zstd::decode_all(rest).unwrap()[..])).unwrap();
    assert!(block.entries.iter_mut().any(|entry| change(entry.kind.as_mut().unwrap())), "there is no such entry");
    let block = block.encode_to_vec();
    let digest = as_part(blake3::hash(&[heading, &block].concat()).as_bytes());
    let blocks = [as_part(&block), digest.clone(), as_part(&[]), digest].concat();
    std::fs::write(path, [&file[..file.len() - rest.len()], &zstd::encode_all(&blocks[..], 1).unwrap()].concat())
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_give_the_result_of_one_pass_also_where_a_round_straddles_two() {
    let sound = random_journal(6);
    let end = sound.len() as u64;
    let rounds = overtaken_rounds(&sound);
    let cuts = [rounds[0] - 1, rounds[1] - 1, rounds[1], rounds[2] - 1, end];
    let mut altered = sound.clone();
    altered[rounds[2] as usize + 2].time += 1;
    let journals = [
        (forge_all(&sound, rounds[0]..=rounds[2], |round| round.policy_version += 1), AuditResult::Incomplete),
        (forge_all(&sound, rounds[1]..=rounds[1], |round| round.decisions.clear()), AuditResult::Failed),
        (altered, AuditResult::Failed),
        (sound, AuditResult::Passed),
    ];
    for (entries, result) in journals {
        let (_folder, checkpoints) = checkpoints_at(&entries, &cuts);
        let outcome = |report: &AuditReport| {
            let counts = (result != AuditResult::Failed).then_some((
                report.rounds_decided,
                report.others_decided,
                report.sealed_through,
                report.head,
            ));
            (report.result(), report.difference.clone(), report.skipped_rounds.clone(), counts)
        };
        let in_spans = audit_spans(&entries, &checkpoints, Period::ALL);
        assert_eq!(outcome(&in_spans), outcome(&audit(&entries, &[])));
        assert_eq!(in_spans.result(), result);
        assert!(result == AuditResult::Failed || in_spans.checkpoints_verified == 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forged_checkpoint_is_found_also_before_the_period_and_at_the_end() {
    let entries = random_journal(7);
    let end = entries.len() as u64;
    let favour_a_queue = |entry: &mut Kind| {
        let Kind::Queue(queue) = entry else { return false };
        queue.priority_factor = 0.001;
        true
    };
    let blame_somebody = |entry: &mut Kind| {
        let Kind::Facts(facts) = entry else { return false };
        facts.requestor = "mallory".into();
        true
    };
    type Forgery = fn(&mut Kind) -> bool;
    let forgeries: [(u64, Forgery); 2] = [(end / 2, favour_a_queue), (end, blame_somebody)];
    for (position, change) in forgeries {
        let (folder, checkpoints) = checkpoints_at(&entries, &[end / 3, end / 2, end]);
        forge_checkpoint(&folder, position, change);
        for since in [None, Some(Until::Position(end))] {
            let difference =
                audit_spans(&entries, &checkpoints, Period { since, until: Until::End }).difference.unwrap();
            assert_eq!((difference.check, difference.first), (Check::Checkpoint, position), "{difference}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_is_damaged_or_of_a_lost_history_is_passed_over() {
    let entries = random_journal(8);
    let end = entries.len() as u64;
    let (folder, checkpoints) = checkpoints_at(&entries, &[end / 3]);
    let damaged = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let bytes = std::fs::read(&damaged).unwrap();
    std::fs::write(damaged, &bytes[..bytes.len() - 100]).unwrap();
    let mut lost_history = entries[..end as usize - 5].to_vec();
    lost_history[end as usize - 6].time += 1;
    for history in [&lost_history[..], &entries[..end as usize / 2]] {
        checkpoints.write(folded(history).snapshot()).unwrap();
    }
    let report = audit_spans(&entries, &checkpoints, Period::ALL);
    assert_eq!((report.result(), report.checkpoints_verified), (AuditResult::Passed, 1));
    assert_eq!(report.checkpoints_passed_over, [end / 3, end - 5]);
    assert_eq!(report.rounds_decided, audit(&entries, &[]).rounds_decided);
}
