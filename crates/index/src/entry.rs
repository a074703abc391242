//! Turns what a record did into leaves of the journal's Merkle tree.
//!
//! A record may concern many teams, so evidence cannot show it whole. What it did to jobs is cut into [`JobLeaf`]
//! messages, which form a small tree. That tree's root is in the record's [`RecordLeaf`], and those form the journal's
//! tree. Signed heads vouch for these bytes, so **what this file makes of a record of a released level never changes**.

use std::ops::Range;

use muster_ingester::effects::RecordEffects;
use muster_ingester::store::facts::{Fact, FactBlock, FactKind};
use muster_ingester::store::rows::{JobSetKey, Proto};
use muster_model::{Cause, JobId};
use muster_proto::state;
use muster_proto::v1::job_fact::Action;
use muster_proto::v1::{JobFact, JobFactDetail, JobLeaf, NodeName, RecordLeaf, RunDetail};
use prost::Message;
use serde::{Deserialize, Serialize};
use tlog_tiles::record_hash;

use crate::database::damaged;
use crate::error::Error;
use crate::rows::{PAGE_JOBS, first_of_page};
use crate::tree::{TreeFrontier, TreeHash, prove_among};

const SALT_BYTES: usize = 16;

/// One record's part of the tree.
pub struct RecordEntry {
    pub leaf: RecordLeaf,
    pub job_leaves: JobLeaves,
}

impl RecordEntry {
    pub fn of(effects: &RecordEffects) -> Self {
        let mut job_leaves = JobLeaves::default();
        if !effects.facts.is_empty() {
            let mut builder = LeafBuilder::new(effects);
            for (set, block) in &effects.facts {
                builder.add_block(set, block, &mut job_leaves);
            }
        }
        Self { leaf: job_leaves.record_leaf(effects.position, effects.time.0, &effects.hash), job_leaves }
    }

    /// The hash that the journal's tree has for the record.
    pub fn leaf_hash(&self) -> TreeHash {
        record_hash(&self.leaf.encode_to_vec())
    }
}

/// The encoded job leaves of one record.
#[derive(Default)]
pub struct JobLeaves {
    pub headers: Vec<LeafHeader>,
    pub(crate) bytes: Vec<u8>,
}

/// Says which jobs a leaf may be about, so that a reader need not decode the others.
#[derive(Serialize, Deserialize)]
pub struct LeafHeader {
    /// These are a whole page, unless the leaf is one fact about a range of jobs.
    pub first_job: JobId,
    pub job_count: u32,
    pub is_range: bool,
    /// The job for which the leaf's runs were preempted.
    pub for_job: Option<JobId>,
    bytes: Range<usize>,
}

impl LeafHeader {
    pub fn may_be_about(&self, job: JobId) -> bool {
        job.0.checked_sub(self.first_job.0).is_some_and(|offset| offset < self.job_count.into())
    }
}

impl JobLeaves {
    /// The bytes that were hashed.
    pub fn bytes_of(&self, header: &LeafHeader) -> &[u8] {
        self.bytes.get(header.bytes.clone()).unwrap_or_default()
    }

    pub fn decode(&self, header: &LeafHeader) -> Result<JobLeaf, Error> {
        JobLeaf::decode(self.bytes_of(header)).map_err(damaged::<JobLeaf>)
    }

    /// Returns the proof that the leaf with this index in `headers` is in the record's tree.
    pub fn prove(&self, number: usize) -> Vec<TreeHash> {
        prove_among(&Vec::from_iter(self.hashes()), number)
    }

    fn hashes(&self) -> impl Iterator<Item = TreeHash> {
        self.headers.iter().map(|header| record_hash(self.bytes_of(header)))
    }

    pub(crate) fn record_leaf(&self, position: u64, time: i64, chain_hash: &[u8]) -> RecordLeaf {
        let mut tree = TreeFrontier::default();
        self.hashes().for_each(|hash| tree.push(hash));
        let job_leaves_root = tree.root().0.into();
        RecordLeaf { position, time, chain_hash: chain_hash.into(), job_leaves: tree.size(), job_leaves_root }
    }
}

/// Gathers consecutive facts in one leaf for as long as they may share it.
struct LeafBuilder {
    salts: blake3::OutputReader,
    /// Its buffers serve all leaves of the record, and so do those of `spare_nodes`.
    leaf: JobLeaf,
    spare_nodes: Vec<NodeName>,
}

/// What the facts of one leaf have in common.
#[derive(PartialEq)]
struct LeafScope<'a> {
    first_job: JobId,
    job_count: u32,
    is_range: bool,
    detail: DetailRef<'a>,
}

impl LeafBuilder {
    fn new(effects: &RecordEffects) -> Self {
        let salts = blake3::Hasher::new_keyed(&effects.hash).update(&effects.bytes).finalize_xof();
        let leaf = JobLeaf { salt: vec![0; SALT_BYTES], requestor: effects.principal.clone(), ..Default::default() };
        Self { salts, leaf, spare_nodes: Vec::new() }
    }

    fn add_block(&mut self, set: &JobSetKey, block: &FactBlock, leaves: &mut JobLeaves) {
        (*set.queue).clone_into(&mut self.leaf.queue);
        (*set.name).clone_into(&mut self.leaf.job_set);
        let mut open_scope = None;
        let mut last_place = None;
        for fact in &block.facts {
            let Some((action, detail)) = describe(&fact.kind, &block.reason) else { continue };
            let scope = scope_of(fact, detail);
            let further_jobs = if scope.is_range { scope.job_count - 1 } else { 0 };
            if open_scope.as_ref() != Some(&scope) {
                self.finish_leaf(open_scope.replace(scope), leaves);
                last_place = None;
            }
            let is_on_node = fact.context.is_on_node;
            if is_on_node && last_place.replace(fact.place) != Some(fact.place) {
                let place = &block.places[fact.place as usize];
                let mut node = self.spare_nodes.pop().unwrap_or_default();
                (*place.executor).clone_into(&mut node.executor);
                (*place.node).clone_into(&mut node.name);
                self.leaf.nodes.push(node);
            }
            self.leaf.facts.push(JobFact {
                action: action.into(),
                job: fact.run.job().index(),
                further_jobs,
                attempt: if is_on_node { fact.run.attempt().into() } else { 0 },
                node: if is_on_node { self.leaf.nodes.len() as u32 } else { 0 },
                lease_reason: if action == Action::Leased { fact.context.lease_reason.into() } else { 0 },
                is_final: fact.context.is_job_finished,
            });
        }
        self.finish_leaf(open_scope, leaves);
    }

    fn finish_leaf(&mut self, scope: Option<LeafScope>, leaves: &mut JobLeaves) {
        let Some(LeafScope { first_job, job_count, is_range, detail }) = scope else { return };
        self.salts.fill(&mut self.leaf.salt);
        self.leaf.submission = Some(first_job.record().into());
        self.leaf.detail = detail.to_message();
        let start = leaves.bytes.len();
        self.leaf.encode_raw(&mut leaves.bytes);
        let bytes = start..leaves.bytes.len();
        leaves.headers.push(LeafHeader { first_job, job_count, is_range, for_job: detail.for_job, bytes });
        self.leaf.facts.clear();
        self.spare_nodes.append(&mut self.leaf.nodes);
    }
}

fn scope_of<'a>(fact: &Fact, detail: DetailRef<'a>) -> LeafScope<'a> {
    let job = fact.run.job();
    match fact.kind {
        FactKind::Submitted { count } | FactKind::Held { count, .. } if count > 1 => {
            LeafScope { first_job: job, job_count: count, is_range: true, detail }
        }
        _ => LeafScope { first_job: first_of_page(job), job_count: PAGE_JOBS, is_range: false, detail },
    }
}

/// A [`JobFactDetail`] that borrows from its fact, so that it is cheap to compare with the last.
#[derive(Default, PartialEq)]
struct DetailRef<'a> {
    /// A fact has its cause either as a code, or in a user's or an executor's words.
    cause: Option<&'a Cause>,
    words: Option<&'a str>,
    is_requeued: bool,
    backoff_seconds: u32,
    priority: Option<i64>,
    for_job: Option<JobId>,
    exit_code: Option<i32>,
    is_found: bool,
}

impl<'a> DetailRef<'a> {
    fn because(cause: &'a Cause) -> Self {
        Self { cause: Some(cause), ..Self::default() }
    }

    fn of_report(Proto(detail): &'a Proto<RunDetail>) -> Self {
        Self {
            words: unless_empty(&detail.message),
            is_requeued: detail.retry.is_some(),
            backoff_seconds: detail.retry.map_or(0, |retry| retry.backoff_seconds),
            exit_code: detail.containers.iter().map(|exit| exit.exit_code).find(|&code| code != 0),
            ..Self::default()
        }
    }

    /// Returns `None` if there is nothing to say.
    fn to_message(&self) -> Option<JobFactDetail> {
        if *self == Self::default() {
            return None;
        }
        let cause = self.cause.cloned().unwrap_or_else(|| Cause::text(self.words.unwrap_or_default()));
        Some(JobFactDetail {
            cause: cause.kind().is_some().then(|| state::Cause::from(&cause)),
            is_requeued: self.is_requeued,
            backoff_seconds: self.backoff_seconds,
            priority: self.priority,
            for_job: self.for_job.map(Into::into),
            exit_code: self.exit_code,
            is_found: self.is_found,
        })
    }
}

/// An empty text points at no memory, and on some processors comparing two of them costs more than all else for a fact.
fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Returns `None` for a fact that changes nothing about its job.
fn describe<'a>(fact: &'a FactKind, cancel_reason: &'a str) -> Option<(Action, DetailRef<'a>)> {
    let plain = DetailRef::default();
    Some(match fact {
        FactKind::Submitted { .. } => (Action::Submitted, plain),
        FactKind::Held { is_released, .. } => (if *is_released { Action::Released } else { Action::Held }, plain),
        FactKind::Rerun => (Action::Rerun, plain),
        FactKind::Leased => (Action::Leased, plain),
        FactKind::Pending { .. } => (Action::Pending, plain),
        FactKind::Running { .. } => (Action::Running, plain),
        FactKind::Succeeded => (Action::Succeeded, plain),
        FactKind::Failed { detail, .. } => (Action::Failed, DetailRef::of_report(detail)),
        FactKind::Expired { detail } => (Action::Expired, DetailRef::of_report(detail)),
        FactKind::Returned { detail, .. } if detail.0.retry.is_some() => {
            (Action::Returned, DetailRef::of_report(detail))
        }
        FactKind::Returned { detail, .. } => {
            (Action::Returned, DetailRef { words: unless_empty(&detail.0.give_up_reason), ..plain })
        }
        FactKind::Cancelled { .. } => (Action::Cancelled, DetailRef { words: unless_empty(cancel_reason), ..plain }),
        FactKind::Reprioritized { priority, changed: true, .. } => {
            (Action::Reprioritized, DetailRef { priority: Some(*priority), ..plain })
        }
        FactKind::Preempted { cause, requeued, for_job, .. } => {
            (Action::Preempted, DetailRef { is_requeued: *requeued, for_job: *for_job, ..DetailRef::because(cause) })
        }
        FactKind::Withdrawn { cause } => (Action::Cancelled, DetailRef::because(cause)),
        FactKind::FoundSucceeded => (Action::Succeeded, DetailRef { is_found: true, ..plain }),
        FactKind::FoundFailed { cause } => (Action::Failed, DetailRef { is_found: true, ..DetailRef::because(cause) }),
        FactKind::Rejected { cause } => (Action::Rejected, DetailRef::because(cause)),
        FactKind::GangTimedOut { cause } => (Action::TimedOut, DetailRef::because(cause)),
        FactKind::Reprioritized { .. }
        | FactKind::Ingress { .. }
        | FactKind::Utilisation { .. }
        | FactKind::Duplicate { .. }
        | FactKind::Pruned => return None,
    })
}
