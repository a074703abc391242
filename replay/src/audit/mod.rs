//! The audit: the chain, every round decided again, and the invariants.
//!
//! A round was decided on an earlier state than the one that it lands on. So a scout reads ahead, checks the chain and
//! notes which positions rounds have read. The fold stops at each of those to decide, and at each round to compare.

mod invariants;
mod limits;
mod rounds;
mod scout;

use std::collections::BTreeMap;

use invariants::Ledger;
use limits::Limits;
use muster_ingester::{REPEAT_WINDOW, chain};
use muster_log::{Entry, Log};
use muster_model::{JobId, Position, Time};
use muster_proto::v1::{Record, Round, claim::Duty, record::Body};
use muster_scheduler::{POLICY_VERSION, View};
use prost::Message;
use scout::Scout;

use crate::{Error, Replayer, Step, Until};

/// A position, and the chain's hash there.
pub type Anchor = (Position, chain::Hash);

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// If the journal begins with an image: its position and hash, and its digest.
    pub beginning: Option<(Anchor, chain::Hash)>,
    /// As far as the audit came, which without a difference is the end.
    pub head: Anchor,
    pub time: Time,
    /// No record vouches for those after this one.
    pub sealed_through: Position,
    pub rounds_decided: u64,
    /// They read a state from before the journal's beginning, and were checked only for capacity, gangs and runs.
    pub rounds_of_the_archive: u64,
    /// By policy version. They were checked for the invariants only.
    pub other_policies: BTreeMap<u32, OtherPolicy>,
    pub difference: Option<Difference>,
}

#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherPolicy {
    pub rounds: u64,
    pub first: Position,
    /// As its leader's claim gives it.
    pub release: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    Chain,
    Anchor,
    Decision,
    Invariant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    pub check: Check,
    /// The records among which it lies.
    pub first: Position,
    pub last: Position,
    pub job: Option<JobId>,
    /// The field of a decision, or the name of an invariant.
    pub field: &'static str,
    pub cause: String,
}

/// A difference whose record the caller knows.
struct Finding {
    job: Option<JobId>,
    field: &'static str,
    cause: String,
}

impl Finding {
    fn at(self, check: Check, position: Position) -> Difference {
        Difference { check, first: position, last: position, job: self.job, field: self.field, cause: self.cause }
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.first == self.last {
            true => write!(formatter, "record {}", self.first)?,
            false => write!(formatter, "records {} to {}", self.first, self.last)?,
        }
        self.job.map_or(Ok(()), |job| write!(formatter, ", job {job}"))?;
        write!(formatter, ", {}: {}", self.field, self.cause)
    }
}

/// What the rounds that read one position are compared with.
struct Reading {
    /// Absent if they are all of other policies.
    decided: Option<Round>,
    limits: Option<Limits>,
    /// The last of those rounds.
    needed_until: Position,
}

struct Auditor {
    replayer: Replayer,
    scout: Scout,
    view: View,
    ledger: Ledger,
    readings: BTreeMap<Position, Reading>,
    /// Of the latest scheduler's claim.
    release: Option<String>,
    report: Report,
}

/// Stops at the first difference. `progress` gets the position reached and the journal's end.
pub fn audit(log: &dyn Log, anchors: &[Anchor], mut progress: impl FnMut(Position, Position)) -> Result<Report, Error> {
    let replayer = Replayer::at(log, None, Until::Position(log.base()), |_, _| ())?;
    let (first, end) = (replayer.state().clone(), replayer.end);
    let base = (first.progress.position, first.progress.hash);
    if anchors.iter().any(|&(position, _)| position < base.0) {
        return Err(Error::Archived { base: base.0, time: first.progress.time });
    }
    let report = Report {
        beginning: (base.0 > 0).then(|| first.digest()).transpose()?.map(|digest| (base, digest)),
        ..Default::default()
    };
    let (scout, view, ledger) = (Scout::new(log, &first.progress, end, anchors)?, first.view()?, Ledger::load(&first)?);
    drop(first);
    let mut auditor = Auditor { replayer, scout, view, ledger, readings: BTreeMap::new(), release: None, report };
    while auditor.report.difference.is_none() && auditor.step()? {
        progress(auditor.replayer.position(), end);
    }
    let Auditor { replayer, scout, mut report, .. } = auditor;
    let reached = &replayer.state().progress;
    (report.head, report.time) = ((reached.position, reached.hash), reached.time);
    report.sealed_through = scout.sealed_through().min(reached.position);
    report.difference = report.difference.or(scout.into_difference());
    Ok(report)
}

impl Auditor {
    /// Says whether there may be more.
    fn step(&mut self) -> Result<bool, Error> {
        let position = self.replayer.position();
        let furthest = position + REPEAT_WINDOW;
        self.scout.read_through(furthest + REPEAT_WINDOW)?;
        self.prepare_reading()?;
        let last = self.scout.next_read().into_iter().fold(furthest.min(self.scout.trusted_through()), Position::min);
        let is_round = |entry: &Entry| Record::kind_of(&entry.bytes) == "round";
        let Some(step) = self.replayer.advance_through(Until::Position(last), is_round)? else { return Ok(false) };
        step.folded.changes.iter().for_each(|change| self.view.apply(change));
        self.note_releases(&step);
        let last = step.entries.last().expect("a step has records");
        let round = match is_round(last).then(|| Record::decode(&last.bytes[..])) {
            Some(Ok(Record { body: Some(Body::Round(round)), .. })) => round,
            _ => Round::default(),
        };
        // A refused round has no effect, whatever it holds.
        let took_effect = is_round(last) && step.accepted().any(|(entry, _)| entry.position == last.position);
        let wrong_decision = if took_effect { self.check_round(&round, last.position)? } else { None };
        self.readings.retain(|_, reading| reading.needed_until > last.position);
        for limits in self.readings.values_mut().filter_map(|reading| reading.limits.as_mut()) {
            limits.follow(&step.folded.changes);
        }
        let broken =
            self.ledger.follow(&step.folded, &round)?.map(|finding| finding.at(Check::Invariant, last.position));
        self.report.difference = wrong_decision.or(broken);
        Ok(true)
    }

    fn prepare_reading(&mut self) -> Result<(), Error> {
        let (state, position) = (self.replayer.state(), self.replayer.position());
        let Some(read) = self.scout.take_read(position) else { return Ok(()) };
        let mut decide = || match self.view.has_work() {
            true => {
                muster_scheduler::round(&mut self.view, &**state, state.progress.time).map(|decisions| decisions.list)
            }
            false => Ok(Vec::new()),
        };
        let decided = read
            .by_this_policy
            .then(&mut decide)
            .transpose()?
            .map(|list| muster_scheduler::to_record(&list, 0, position));
        self.readings
            .insert(position, Reading { decided, limits: self.ledger.limits(state), needed_until: read.last_round });
        Ok(())
    }

    fn note_releases(&mut self, step: &Step) {
        for (entry, _) in step.accepted().filter(|(entry, _)| Record::kind_of(&entry.bytes) == "claim") {
            if let Ok(Record { body: Some(Body::Claim(claim)), .. }) = Record::decode(&entry.bytes[..])
                && claim.duty() == Duty::Scheduler
            {
                self.release = Some(claim.release).filter(|release| !release.is_empty());
            }
        }
    }

    fn check_round(&mut self, round: &Round, position: Position) -> Result<Option<Difference>, Error> {
        let (read, base) = (round.position_read, self.report.beginning.map_or(0, |((base, _), _)| base));
        if read < round.epoch || read >= position || position - read > REPEAT_WINDOW {
            let cause = format!("a leader since position {} cannot have decided it on position {read}", round.epoch);
            return Ok(Some(Finding { job: None, field: "positionRead", cause }.at(Check::Decision, position)));
        } else if read < base {
            self.report.rounds_of_the_archive += 1;
            return Ok(None);
        }
        let reading = self.readings.get(&read).expect("the scout has noted every read within the window");
        match reading.decided.as_ref().filter(|_| round.policy_version == POLICY_VERSION) {
            Some(decided) => match rounds::compare(round, decided) {
                Some(finding) => return Ok(Some(finding.at(Check::Decision, position))),
                None => self.report.rounds_decided += 1,
            },
            None => {
                let first = || OtherPolicy { rounds: 0, first: position, release: self.release.clone() };
                self.report.other_policies.entry(round.policy_version).or_insert_with(first).rounds += 1;
            }
        }
        let passed =
            reading.limits.as_ref().map(|limits| limits.check(&self.ledger.held, round)).transpose()?.flatten();
        Ok(passed.map(|finding| finding.at(Check::Invariant, position)))
    }
}
