//! The few fields of a record that tell whether it holds a decision, and on which state that was made.
//!
//! Decoding only these is several times faster than decoding the record. The numbers are those of `journal.proto`. The
//! kinds of body are separate fields here, so that a record with several bodies cannot hide one.

use muster_model::Position;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Basis, Claim};
use prost::Message;

#[derive(Message)]
pub struct RecordOutline {
    #[prost(uint64, tag = "3")]
    pub seen_position: Position,
    #[prost(bytes = "vec", tag = "5")]
    principal: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    source: Option<()>,
    #[prost(message, optional, tag = "61")]
    basis: Option<Basis>,

    #[prost(message, optional, tag = "15")]
    submit: Option<SubmitOutline>,
    #[prost(message, optional, tag = "16")]
    cancel: Option<()>,
    #[prost(message, optional, tag = "22")]
    run_reports: Option<ReportsOutline>,
    #[prost(message, optional, tag = "23")]
    pub claim: Option<Claim>,
    #[prost(message, optional, tag = "24")]
    pub round: Option<RoundOutline>,
    #[prost(message, optional, tag = "27")]
    silence: Option<()>,
    #[prost(message, optional, tag = "28")]
    gang_timeouts: Option<()>,
    #[prost(message, optional, tag = "34")]
    prune: Option<()>,
    #[prost(message, optional, tag = "36")]
    change_object: Option<ChangeOutline>,
    #[prost(message, optional, tag = "38")]
    resume: Option<()>,
    #[prost(message, optional, tag = "53")]
    hold: Option<()>,
}

#[derive(Message)]
pub struct RoundOutline {
    #[prost(uint64, tag = "2")]
    pub position_read: Position,
    #[prost(uint32, tag = "3")]
    pub policy_version: u32,
}

#[derive(Message)]
struct SubmitOutline {
    #[prost(message, repeated, tag = "6")]
    jobs: Vec<JobOutline>,
    #[prost(message, optional, tag = "10")]
    object: Option<()>,
}

#[derive(Message)]
struct JobOutline {
    #[prost(bool, tag = "20")]
    held: bool,
}

#[derive(Message)]
struct ReportsOutline {
    #[prost(message, repeated, tag = "2")]
    reports: Vec<ReportOutline>,
}

#[derive(Message)]
struct ReportOutline {
    #[prost(enumeration = "Kind", tag = "2")]
    kind: i32,
}

#[derive(Message)]
struct ChangeOutline {
    #[prost(message, optional, tag = "6")]
    memory: Option<()>,
    #[prost(message, repeated, tag = "8")]
    stops: Vec<()>,
}

impl RecordOutline {
    /// If the record holds a decision other than a round, returns the position whose state that has read.
    pub fn read_by_decision(&self) -> Option<Position> {
        let has_basis = self.basis.is_some();
        let is_musters_own = has_basis || self.principal.is_empty() && self.source.is_none();
        // Clients can set neither a workload's memory nor the jobs that it stops.
        let is_step = |change: &ChangeOutline| has_basis || change.memory.is_some() || !change.stops.is_empty();
        let ends_badly =
            |report: &ReportOutline| matches!(report.kind(), Kind::Failed | Kind::Returned | Kind::Expired);
        let is_decision = [self.silence, self.gang_timeouts, self.prune, self.resume].iter().any(Option::is_some)
            || self.cancel.is_some() && is_musters_own
            || self.change_object.as_ref().is_some_and(is_step)
            || self.submit.as_ref().is_some_and(|submit| submit.object.is_some())
            || self.run_reports.as_ref().is_some_and(|sent| sent.reports.iter().any(ends_badly));
        is_decision.then(|| self.basis.as_ref().map_or(self.seen_position, |basis| basis.position_read))
    }

    /// Whether the record may put a job on hold.
    pub fn may_hold(&self) -> bool {
        self.hold.is_some() || self.submit.as_ref().is_some_and(|submit| submit.jobs.iter().any(|job| job.held))
    }
}
