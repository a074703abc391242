//! Makes a sound embedded log from a damaged one, and says beforehand what that loses.
//!
//! Each record builds on those before it, so none can be skipped, and the new log ends where the damage begins. If a
//! state or a checkpoint is further on than that, the new log begins with that state instead. Then only the history
//! before it is given up. An archive can do better, by supplying the damaged records themselves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_ingester::{Snapshot, chain};
use muster_log::archive::{Archive, ArchiveLog};
use muster_log::kafka::KafkaSettings;
use muster_log::{Completeness, Log, LogLocation, Salvage};
use muster_model::{Position, array, require};
use muster_proto::v1::record::Body;
use muster_proto::v1::{JobSetCount, Record};
use prost::Message;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::copy::{Destination, copy, is_untouched_backup, restore};
use crate::error::Error;

/// A repair that has been worked out and not yet made.
pub struct RepairPlan<'a> {
    /// The records to copy into the new log: the intact ones, or more with the help of the archive.
    records: Arc<dyn Log>,
    /// What can still be read of the damaged log.
    salvage: Salvage,
    /// The state to begin the new log with, if it is further on than the intact records.
    state: Option<&'a Snapshot>,
    pub loss: RepairLoss,
}

impl<'a> RepairPlan<'a> {
    /// Looks at the log in the data directory `data`, and changes nothing. `state` is the furthest one that the
    /// operator has. `on_progress` gets how many records have been read, and how many there may be.
    pub fn new(
        data: &Path,
        archive: Option<&str>,
        state: Option<&'a Snapshot>,
        on_progress: impl FnMut(u64, u64),
    ) -> Result<Self, Error> {
        let salvage = Salvage::open(data, archive, on_progress)?;
        // If the log's very beginning is damaged, it has no identity, and no record that a replay could start from.
        let identity = chain::identity(&*salvage.intact).ok().flatten();
        let intact_through = if identity.is_some() { salvage.intact.end().unwrap_or(0) } else { 0 };
        let state = state.filter(|state| identity.is_none_or(|identity| identity == state.progress.identity));
        let identity = identity.or(state.map(|state| state.progress.identity));

        let mend_from = |location: &str| mend_from_archive(location, &salvage, identity, intact_through);
        let mended = match (archive, salvage.intact.archive_link()) {
            (Some(location), _) => mend_from(location)?,
            (None, Some(link)) => match mend_from(&link.location) {
                // If the archive that the log names is lost too, a state may still serve.
                Err(Error::Log(muster_log::Error::Absent(_))) => None,
                mended => mended?,
            },
            (None, None) => None,
        };
        let (records, records_through) = match mended {
            Some(mended) => {
                let end = mended.end()?;
                (Arc::new(mended) as Arc<dyn Log>, end)
            }
            None => (salvage.intact.clone(), intact_through),
        };
        let state = state.filter(|state| state.progress.position > records_through);
        let kept_through = state.map_or(records_through, |state| state.progress.position);

        let mut lost_but_readable = 0;
        let mut jobs_by_set = BTreeMap::new();
        for entry in salvage.stranded.iter().filter(|entry| entry.position > kept_through) {
            lost_but_readable += 1;
            if let Ok(Record { body: Some(Body::Submit(submit)), .. }) = Record::decode(&entry.bytes[..]) {
                let jobs = u64::from(array::job_count(&submit));
                *jobs_by_set.entry((submit.queue, submit.job_set)).or_default() += jobs;
            }
        }
        let lost_jobs = jobs_by_set.into_iter().map(|((queue, job_set), jobs)| JobSetCount { queue, job_set, jobs });
        let loss = RepairLoss {
            intact_through,
            records_through,
            kept_through,
            end: salvage.end.max(kept_through),
            is_end_certain: salvage.is_end_certain,
            lost_but_readable,
            lost_jobs: lost_jobs.collect(),
        };
        Ok(Self { records, salvage, state, loss })
    }

    /// Builds the new log and puts it in place of the damaged one. Returns the directory in which the damaged one is
    /// kept. `on_progress` gets the position reached and the position to reach.
    pub fn carry_out(&self, data: &Path, on_progress: impl FnMut(Position, Position)) -> Result<PathBuf, Error> {
        require!(self.loss.kept_through > 0, "nothing of the journal is left to go on from; put a backup in its place");
        let scratch = tempfile::Builder::new().prefix("repair").tempdir_in(data)?;
        let may_be_behind = self.loss.may_lose_records() || is_untouched_backup(&*self.salvage.intact).unwrap_or(true);
        let destination = Destination {
            location: &LogLocation::Embedded,
            data: scratch.path(),
            settings: &KafkaSettings::default(),
            completeness: if may_be_behind { Completeness::MayBeBehind } else { Completeness::Whole },
        };
        match self.state {
            Some(state) => restore(state, &destination)?,
            None => copy(&*self.records, None, None, &destination, on_progress)?,
        };

        // A server could take a data directory without a log for a new one. So the new log first gets the name that the
        // damaged one is to have, and then the two change places in one step.
        let mut names = (1..).map(|number| data.join(format!("log.damaged-{number}")));
        let aside = names.find(|name| !name.exists()).expect("some number is free");
        fs::rename(scratch.path().join("log"), &aside)?;
        renameat_with(CWD, &aside, CWD, data.join("log"), RenameFlags::EXCHANGE).map_err(io::Error::from)?;
        File::open(data)?.sync_all()?;
        Ok(aside)
    }
}

/// Returns the archive's records and those of the log that follow them, if the archive goes beyond `intact_through`.
fn mend_from_archive(
    location: &str,
    salvage: &Salvage,
    identity: Option<chain::Hash>,
    intact_through: Position,
) -> Result<Option<ArchiveLog>, Error> {
    let archive = Archive::open(location)?;
    let manifest = archive.existing_manifest()?;
    if identity.is_some_and(|identity| identity != manifest.identity) {
        return Err(Error::ForeignArchive(location.into()));
    }
    let archived = ArchiveLog::open(archive)?;
    let end = archived.end()?;
    if end <= intact_through.max(manifest.base) {
        return Ok(None);
    }
    if intact_through > manifest.base.max(salvage.intact.dropped_through()?)
        && archived.entry_at(intact_through)? != salvage.intact.entry_at(intact_through)?
    {
        let cause = format!("record {intact_through} differs");
        return Err(Error::ForkedArchive { location: location.into(), cause });
    }
    // If the log's beginning is damaged, so may be what says which position a slot has. The two must then overlap.
    let are_positions_sure = intact_through > 0 || salvage.stranded.contains(&archived.entry_at(end)?);
    Ok(Some(if are_positions_sure { archived.followed_by(&salvage.stranded) } else { archived }))
}

/// What a repair keeps and what it loses.
#[derive(Debug)]
pub struct RepairLoss {
    /// The position of the last record before the damage.
    pub intact_through: Position,
    /// How far the journal can be had without a gap, if the archive supplies what is damaged.
    pub records_through: Position,
    /// The position of the last record whose results the new log has, as a record or in the state that it begins with.
    pub kept_through: Position,
    /// The position of the last record that is known to have been written.
    pub end: Position,
    /// If this is false, records after `end` may have been acknowledged too.
    pub is_end_certain: bool,
    /// How many of the lost records lie behind the damage and can still be read.
    pub lost_but_readable: u64,
    /// The jobs that those readable records submitted, in order of queue and job set.
    pub lost_jobs: Vec<JobSetCount>,
}

impl RepairLoss {
    /// The number of records that are known to be lost.
    pub fn lost_records(&self) -> u64 {
        self.end - self.kept_through
    }

    /// The number of lost records of which nobody knows what they held.
    pub fn unreadable_records(&self) -> u64 {
        self.lost_records() - self.lost_but_readable
    }

    /// Whether any acknowledged record may be missing afterwards, so that the server must recover.
    pub fn may_lose_records(&self) -> bool {
        self.lost_records() > 0 || !self.is_end_certain
    }
}
