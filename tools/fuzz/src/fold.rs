//! The fuzz target for the fold, which applies the journal's records to the state. Start reading at [`play`].
//!
//! The input chooses records, among them those of a real leader, and damages some of their fields.
//!
//! Whatever the journal holds, the fold must go on, the scheduler and every reader must work, and the state must not
//! depend on where the batches end.

use std::sync::{Arc, LazyLock};

use arbitrary::Unstructured;
use muster_control::{Leader, LeaderAction, config_record};
use muster_ingester::{Fold, Snapshot, Store, encode_record};
use muster_log::LogEntry;
use muster_model::{RecordId, admission, config, files};
use muster_proto::Dialect;
use muster_proto::api::JobSubmitRequest;
use muster_proto::json::descriptor_of;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Claim, Id, Record};
use muster_query::events::EventCursor;
use muster_query::explain::explain;
use muster_scheduler::View;
use muster_workloads::ObjectKind;
use muster_workloads::manifest::{Manifest, Warnings};
use prost_reflect::DynamicMessage;

use crate::mutation::Mutator;

const MAX_STEPS: usize = 48;

/// Reading an array to its end would take most of the time.
const MAX_ITEMS_READ: usize = 200;

/// The first so many of `RECORDS` make the queues and the nodes, and are always written.
const SETUP_RECORDS: usize = 5;

/// The records that the input chooses from. No server writes `Configure` or `ChangeQuota`, but the fold takes them.
static RECORDS: LazyLock<Vec<Body>> = LazyLock::new(|| {
    let records = files::parse_all::<Record>(include_bytes!("records.yaml")).unwrap();
    let requests = files::parse_all::<JobSubmitRequest>(include_bytes!("requests.yaml")).unwrap();
    let submit = |request| Body::Submit(admission::admit(request, &config::defaults()).unwrap());
    let quota = |document| {
        let manifest =
            Manifest::read(ObjectKind::from_document(&document).unwrap(), &document, &mut Warnings::default());
        manifest.unwrap().quota(&Default::default()).unwrap().map(Body::ChangeQuota)
    };
    let quotas = files::parse_values(include_bytes!("../../../examples/quotas.yaml")).unwrap();
    (records.into_iter().filter_map(|record| record.body))
        .chain([Body::Configure(config::defaults())])
        .chain(requests.into_iter().map(submit))
        .chain(quotas.into_iter().filter_map(quota))
        .collect()
});

/// A journal that is being written, with its state.
struct FuzzedCell {
    fold: Fold,
    /// This is `None` until the leader has claimed the lead, and again once it has been deposed.
    leader: Option<Leader>,
    entries: Vec<LogEntry>,
    /// The log's clock, in milliseconds.
    clock: i64,
}

fn new_fold() -> Fold {
    Fold::open(Store::open_temporary(tempfile::tempdir().unwrap()).unwrap()).unwrap()
}

/// Writes the journal that the input describes, and checks it. Returns whether any job has had a run.
pub fn play(input: &[u8]) -> bool {
    let mut cell = FuzzedCell { fold: new_fold(), leader: None, entries: Vec::new(), clock: 1 << 40 };
    cell.append(config_record(config::defaults(), 0).unwrap());
    for body in &RECORDS[..SETUP_RECORDS] {
        cell.append(body.clone());
    }
    let mut choices = Unstructured::new(input);
    for _ in 0..MAX_STEPS {
        if !choices.is_empty() {
            // A step fails only if it has nothing to choose among, and the next goes on from there.
            let _ = cell.step(&mut choices);
        }
    }
    let state = cell.fold.snapshot();
    let mut at_once = new_fold();
    assert_eq!(at_once.apply(&cell.entries).unwrap().snapshot.digest().unwrap(), state.digest().unwrap());
    read_everything(state)
}

impl FuzzedCell {
    /// Lets time pass, and writes a chosen record or what the leader wants to write, perhaps with damage.
    fn step(&mut self, choices: &mut Unstructured) -> arbitrary::Result<()> {
        self.clock += choices.choose(&[1, 1, 1, 1, 1000, 70_000, 4_000_000, -5])?;
        let bodies = if choices.ratio(1, 3)? { self.leader_records() } else { vec![choices.choose(&RECORDS)?.clone()] };
        for body in bodies {
            let ids = self.known_ids();
            let mut mutator = Mutator { choices, ids: &ids };
            let mut record = DynamicMessage::new(descriptor_of::<Record>());
            record.transcode_from(&Record { body: Some(body), ..Default::default() }).unwrap();
            let (_, body) = record.fields_mut().next().expect("it has a body");
            mutator.fill_ids(body)?;
            for _ in 0..*mutator.choices.choose(&[0, 0, 0, 1, 1, 2, 4])? {
                mutator.change(body.as_message_mut().expect("a body is a message"))?;
            }
            self.append(record.transcode_to::<Record>().unwrap().body.expect("it has a body"));
        }
        Ok(())
    }

    /// Asks the leader once. Asking until it rests might never end, since its records are damaged on their way.
    fn leader_records(&mut self) -> Vec<Body> {
        if self.leader.is_none() {
            self.append(Body::Claim(Claim::default()));
            let state = self.fold.snapshot().clone();
            self.leader = Some(Leader::new(state.progress.epoch, state).unwrap());
        }
        let leader = self.leader.as_mut().expect("it was just made");
        if leader.is_deposed() {
            self.leader = None;
            return Vec::new();
        }
        match leader.next_action().unwrap() {
            LeaderAction::Write(records) => records,
            LeaderAction::Wait(_) => Vec::new(),
        }
    }

    /// The ids for a damaged record to name. Those of live runs come twice, since few records can do anything to other
    /// jobs.
    fn known_ids(&self) -> Vec<Id> {
        let state = self.fold.snapshot();
        let jobs = state.list_jobs("", "", None, 24).unwrap().into_iter().map(|listed| listed.id.into());
        let runs = state.live_runs().unwrap().into_iter().take(24).flat_map(|run| [run.id.into(); 2]);
        jobs.chain(runs).chain([Id { high: 1, low: 1 }]).collect()
    }

    fn append(&mut self, body: Body) {
        let seen = &self.fold.snapshot().progress;
        let position = seen.position + 1;
        let bytes = encode_record(RecordId(u128::from(position) << 32), seen, "", body);
        self.entries.push(LogEntry { position, time: self.clock, bytes });
        let folded = self.fold.apply(&self.entries[self.entries.len() - 1..]).unwrap();
        if let Some(leader) = &mut self.leader {
            leader.follow(&folded.changes, folded.snapshot).unwrap();
        }
    }
}

/// Runs the scheduler's loading and every reader on the state. Returns whether any job has had a run.
fn read_everything(state: &Arc<Snapshot>) -> bool {
    View::load(&**state).unwrap();
    state.demand("").unwrap();
    let mut jobs = state.list_jobs("", "", None, MAX_ITEMS_READ).unwrap();
    let has_run = jobs.iter().any(|listed| !listed.job.runs.is_empty());
    jobs.dedup_by_key(|listed| (listed.position, listed.job.state));
    for listed in &jobs {
        explain(state, listed).unwrap();
    }
    jobs.sort_by_key(|listed| (listed.queue.clone(), listed.job_set.clone()));
    jobs.dedup_by_key(|listed| (listed.queue.clone(), listed.job_set.clone()));
    for listed in jobs {
        for dialect in [Dialect::Newer, Dialect::Older] {
            let mut cursor =
                EventCursor::new(listed.queue.to_string(), listed.job_set.to_string(), None).in_dialect(dialect);
            cursor.read(state, state.progress.position, MAX_ITEMS_READ).unwrap();
        }
    }
    has_run
}
