//! A test for each row of the tables in `docs/guides/auditing/heads.md`. The audit is given the public key, and no
//! hash.

use std::fs;
use std::path::PathBuf;

use muster_ingester::chain;
use muster_log::{Completeness, LogEntry, LogLocation};
use muster_model::RecordId;
use muster_proof::{Head, SigningKey, unverified_text};
use muster_proto::v1::record::Body;
use muster_proto::v1::{CordonQueue, Record};
use prost::Message;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::cell::{CELL, RunningServer, muster, read_journal};

/// A data directory with some journal, and the heads that the cell has signed.
struct Forgery(TempDir);

impl Forgery {
    fn new(entries: &[LogEntry]) -> Self {
        let forgery = Self::without_journal();
        let last = entries.len() as u64;
        let copy =
            LogLocation::Embedded.begin_copy(forgery.0.path(), &Default::default(), None, last, Completeness::Whole);
        let entries: Vec<_> =
            entries.iter().cloned().zip(1..).map(|(entry, position)| LogEntry { position, ..entry }).collect();
        copy.unwrap().write(&entries).unwrap();
        forgery
    }

    fn without_journal() -> Self {
        let forgery = Self(tempfile::tempdir().unwrap());
        fs::create_dir(forgery.heads()).unwrap();
        for file in CELL.data.join("heads").read_dir().unwrap().map(Result::unwrap) {
            fs::copy(file.path(), forgery.heads().join(file.file_name())).unwrap();
        }
        forgery
    }

    fn heads(&self) -> PathBuf {
        self.0.path().join("heads")
    }

    /// The oldest comes first.
    fn head_files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = self.heads().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "head"));
        files.sort();
        files
    }

    fn without_stored_heads(self) -> Self {
        fs::remove_dir_all(self.heads()).unwrap();
        self
    }

    /// Returns the report, once it has checked that the exit status goes with the verdict.
    fn audit_with(&self, flags: &[&str]) -> Json {
        let done =
            muster().args(["--output", "json", "audit", "--data"]).arg(self.0.path()).args(flags).output().unwrap();
        let errors = String::from_utf8_lossy(&done.stderr);
        let report: Json = serde_json::from_slice(&done.stdout).unwrap_or_else(|_| panic!("{errors}"));
        let expected =
            [("passed", 0), ("failed", 1), ("incomplete", 3)].into_iter().find(|it| report["verdict"] == it.0);
        assert_eq!(done.status.code(), expected.map(|(_, status)| status), "{report} {errors}");
        report
    }

    fn audit(&self) -> Json {
        self.audit_with(&["--key", &CELL.public_key])
    }

    /// Requires that only the key shows what is wrong, and that the cause has these words.
    fn is_found_by_a_head(&self, words: &str) -> Json {
        assert_ne!(self.audit_with(&[])["verdict"], "failed");
        let difference = self.audit()["difference"].take();
        assert!(difference["check"] == "head" && difference["cause"].as_str().unwrap().contains(words), "{difference}");
        difference
    }
}

fn positions_of(kind: &str) -> Vec<usize> {
    let entries = CELL.entries.iter().filter(|entry| Record::kind_of(&entry.bytes) == kind);
    entries.map(|entry| entry.position as usize).collect()
}

/// Lets `change` at each record with its position, and gives every later record the hash that it would then have seen.
fn rewritten(change: impl Fn(usize, &mut Record)) -> Vec<LogEntry> {
    let mut hashes = vec![chain::START];
    let reseal = |entry: &LogEntry| {
        let mut record = Record::decode(&entry.bytes[..]).unwrap();
        change(entry.position as usize, &mut record);
        record.seen_hash = hashes[record.seen_position as usize].into();
        let entry = LogEntry { bytes: record.encode_to_vec().into(), ..*entry };
        hashes.push(chain::extend(&hashes[hashes.len() - 1], &entry));
        entry
    };
    CELL.entries.iter().map(reseal).collect()
}

/// The second job gets another owner.
fn change_owner(position: usize, record: &mut Record) {
    if position == positions_of("submit")[1] {
        record.principal = "mallory".into();
    }
}

/// Each head gives way to a record that does nothing, so that all positions stay.
fn change_owner_and_strip_heads(position: usize, record: &mut Record) {
    change_owner(position, record);
    if matches!(record.body, Some(Body::SignedHead(_))) {
        record.body = Some(Body::LevelReport(Default::default()));
    }
}

#[test]
fn the_sound_journal_passes_and_is_signed_to_its_end() {
    let report = Forgery::new(&rewritten(|_, _| ())).audit();
    assert_eq!(report["verdict"], "passed");
    assert_eq!((&report["signedThrough"], &report["unsignedRecords"]), (&CELL.entries.len().into(), &0.into()));
}

#[test]
fn a_record_that_is_changed_dropped_added_or_moved() {
    let at = positions_of("submit")[1];
    let changes: [fn(&mut Vec<LogEntry>, usize); 4] = [
        |entries, index| entries[index].time += 1,
        |entries, index| drop(entries.remove(index)),
        |entries, index| entries.insert(index, entries[1].clone()),
        |entries, index| entries.swap(index, index + 1),
    ];
    for change in changes {
        let mut entries = CELL.entries.clone();
        change(&mut entries, at - 1);
        assert_eq!(Forgery::new(&entries).audit()["difference"]["check"], "chain");
    }
}

#[test]
fn a_change_to_the_last_record() {
    let mut entries = CELL.entries.clone();
    entries.last_mut().unwrap().time += 1;
    let difference = Forgery::new(&entries).is_found_by_a_head("not those that were signed");
    assert!(difference["first"] == entries.len() && difference["last"] == entries.len());
}

#[test]
fn a_forged_round_with_all_later_hashes_worked_out_again() {
    let forged = |policy_change| {
        Forgery::new(&rewritten(|position, record| {
            if let Some(Body::Round(round)) = &mut record.body
                && position == positions_of("round")[0]
            {
                round.decisions.clear();
                round.policy_version += policy_change;
            }
        }))
    };
    assert_eq!(forged(0).audit()["difference"]["check"], "decision");

    let claims_another_policy = Forgery::new(&rewritten(|position, record| {
        if let Some(Body::Round(round)) = &mut record.body {
            round.policy_version += u32::from(position == positions_of("round")[0]);
        }
    }));
    claims_another_policy.is_found_by_a_head("not those that were signed");
}

#[test]
fn another_owner_with_all_later_hashes_worked_out_again() {
    let forgery = Forgery::new(&rewritten(change_owner));
    let difference = forgery.is_found_by_a_head("not those that were signed");
    let changed = positions_of("submit")[1] as u64;
    let span = difference["first"].as_u64().unwrap()..=difference["last"].as_u64().unwrap();
    assert!(span.contains(&changed) && *span.start() > positions_of("signedHead")[0] as u64, "{difference}");

    // An audit that ends before the next head is held to that head too.
    let report = forgery.audit_with(&["--key", &CELL.public_key, "--until", &changed.to_string()]);
    assert_eq!(report["difference"]["check"], "head");
    forgery.without_stored_heads().is_found_by_a_head("the signed head in record");
}

#[test]
fn a_rewritten_journal_whose_heads_were_stripped() {
    let forgery = Forgery::new(&rewritten(change_owner_and_strip_heads));
    forgery.is_found_by_a_head("not those that were signed");
    forgery.without_stored_heads().is_found_by_a_head("no signed head");
}

#[test]
fn a_rewritten_journal_that_was_signed_again_with_another_key() {
    let forgery = Forgery::new(&rewritten(|position, record| {
        if position >= positions_of("submit")[1] {
            change_owner_and_strip_heads(position, record);
        }
    }));
    let forgery = forgery.without_stored_heads();
    RunningServer::start(forgery.0.path()).stop();
    forgery.is_found_by_a_head("not the key that was given");
}

#[test]
fn a_journal_that_was_cut_short() {
    let end = CELL.entries.len();
    let first_head = positions_of("signedHead")[0];
    for kept in [end - 1, first_head] {
        let difference = Forgery::new(&CELL.entries[..kept]).is_found_by_a_head("cut short");
        assert!(difference["first"] == kept + 1 && difference["last"] == end, "{difference}");
    }
    assert_eq!(Forgery::new(&CELL.entries[..first_head]).without_stored_heads().audit()["verdict"], "incomplete");
}

#[test]
fn a_journal_whose_beginning_was_cut_off() {
    let forgery = Forgery::without_journal();
    let from = positions_of("signedHead")[0].to_string();
    let mut copy = muster();
    copy.args(["log", "copy", "--from", &from, "--to", "embedded", "--data"]).arg(&CELL.data);
    assert!(copy.arg("--to-data").arg(forgery.0.path()).output().unwrap().status.success());
    assert_eq!(forgery.audit_with(&[])["verdict"], "passed");
    assert_eq!(forgery.audit()["verdict"], "incomplete");
}

#[test]
fn a_journal_that_was_replaced_whole() {
    let other = tempfile::tempdir().unwrap();
    RunningServer::start(other.path()).stop();
    Forgery::new(&read_journal(other.path())).is_found_by_a_head("another journal");
}

#[test]
fn a_server_that_is_started_on_a_changed_journal_signs_nothing_and_keeps_the_heads() {
    let cut_short = CELL.entries[..positions_of("signedHead")[0]].to_vec();
    for entries in [rewritten(change_owner_and_strip_heads), cut_short] {
        let forgery = Forgery::new(&entries);
        fs::copy(CELL.data.join("signing.key"), forgery.0.path().join("signing.key")).unwrap();
        let heads = forgery.head_files();
        let server = RunningServer::start(forgery.0.path());
        let jobs = server.json(&["jobs", "--limit", "1"]);
        assert!(!server.run(&["evidence", "job", jobs["jobId"].as_str().unwrap(), "-"]).status.success());
        assert!(server.json(&["status"])["notSigningBecause"].as_str().unwrap().contains("does not go on from"));
        server.stop();
        assert_eq!(forgery.head_files(), heads);
        forgery.is_found_by_a_head("contradicts the journal");
    }
}

#[test]
fn a_stored_head_that_was_changed() {
    let changes: [fn(&str) -> String; 2] = [|note| note.replace("time 2", "time 1"), |_| String::new()];
    for change in changes {
        let forgery = Forgery::new(&CELL.entries);
        let oldest = forgery.head_files().remove(0);
        fs::write(&oldest, change(&fs::read_to_string(&oldest).unwrap())).unwrap();
        forgery.is_found_by_a_head("is not valid");
    }
}

#[test]
fn a_root_that_the_records_do_not_give_although_the_cell_has_signed_it() {
    let forgery = Forgery::new(&CELL.entries);
    let newest = forgery.head_files().pop().unwrap();
    let mut head: Head = unverified_text(&fs::read_to_string(&newest).unwrap()).unwrap().parse().unwrap();
    head.root.0[0] ^= 1;
    let key = SigningKey::read(&CELL.data.join("signing.key")).unwrap();
    fs::write(newest, key.sign(&head.to_string()).unwrap()).unwrap();
    forgery.is_found_by_a_head("Merkle root");
}

#[test]
fn a_well_formed_record_that_is_appended_is_not_found_but_counted_as_unsigned() {
    let last = CELL.entries.last().unwrap();
    let cordon = CordonQueue { name: "default".into(), cordoned: true };
    let record = Record {
        id: Some(RecordId::generate().into()),
        principal: "somebody".into(),
        body: Some(Body::CordonQueue(cordon)),
        ..Record::decode(&last.bytes[..]).unwrap()
    };
    let appended = LogEntry { bytes: record.encode_to_vec().into(), ..*last };
    let report = Forgery::new(&[&CELL.entries[..], &[appended]].concat()).audit();
    assert!(report["verdict"] == "passed" && report["unsignedRecords"] == 1, "{report}");
}
