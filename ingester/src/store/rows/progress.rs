//! The one row that every batch writes: how far the fold has come, and the state's few global values.

use muster_model::change::FleetHistory;
use muster_model::command::attachments;
use muster_model::{EventId, Name, Position, Time, config, matching, retry, spec};
use muster_proto::v1::dependency::Target;
use muster_proto::v1::{Array, Config, Dependency, RecoveryState, Restore, Submit, claim::Duty};
use serde::{Deserialize, Serialize};

use super::encoding::Proto;
use super::job_sets::JobCounts;
use crate::chain::Hash;
use crate::error::Error;

/// How far the fold has come. A position is a record's ordinal in the journal, from 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The last record that has been folded.
    pub position: Position,
    /// That record's time, which never goes back. With `log_ahead`, this is the [`crate::JournalClock`].
    pub time: Time,
    /// By how many milliseconds the log's own timestamp on that record was later than `time`.
    pub log_ahead: i64,
    /// The running hash at position 1, which tells one journal from another.
    pub identity: Hash,
    /// The running hash over all records up to `position`.
    pub hash: Hash,
    /// The running hash one record earlier, with which the last record can be checked against the log again.
    pub previous_hash: Hash,
    /// The journal's format level. No record may state a higher one.
    pub level: u32,
    /// The position of the leading scheduler's claim.
    pub epoch: Position,
    /// The time of that claim, or the end of a later outage. Silence before this time counts against no executor.
    pub serving_since: Time,
    /// The largest record that the log takes, as that claim gives it. It is 0 for the usual limit.
    pub max_record_bytes: u32,
    /// When the fleet last grew, and when it last lost room.
    pub fleet: FleetHistory,
    /// The last id that was given to a gang. The next two are the same for shapes and nodes.
    pub gangs_numbered: u64,
    pub shapes_numbered: u64,
    pub nodes_numbered: u64,
    /// The jobs that have not been pruned, by state.
    pub jobs: JobCounts,
    pub jobs_pruned: u64,
    /// Submissions that had ended by this position are gone, with their events.
    pub pruned_through: Position,
    /// The events and receipts of the records up to this one are on their topics.
    pub published: Position,
    /// The position of the latest `Refill` record, and the position after which it wants the events published again.
    pub refill: (Position, Position),
    /// The leader of each duty, indexed by `Duty`.
    pub leaders: [Leadership; 3],
    /// The position of the latest change of an object.
    pub objects_changed: Position,
    /// The changes of objects up to this position are no longer kept.
    pub objects_forgotten: Position,
    /// What `pruned_through` was when the journal left level 1, whose pruning leaves no [`super::PrunedEvents`].
    pub pruned_at_level_1: Position,
    /// Each time that the journal was put back to an earlier point, in order.
    pub restores: Vec<Proto<Restore>>,
    /// Set while the cell recovers from a restore. Meanwhile nothing is scheduled, expired or pruned.
    pub recovery: Option<Proto<RecoveryState>>,
}

/// The replica that leads a duty, such as scheduling or publishing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leadership {
    /// The position of the replica's claim, or 0 if there has been none.
    pub epoch: Position,
    pub address: Name,
}

impl Progress {
    pub fn leadership(&self, duty: Duty) -> &Leadership {
        &self.leaders[duty as usize]
    }

    /// Refuses a feature that replicas of an earlier level could not follow, until the journal has left that level.
    pub fn require_level(&self, needed: u32, what: &str) -> Result<(), Error> {
        if self.level >= needed {
            Ok(())
        } else {
            Err(Error::NeedsUpgrade { what: what.into(), needed, level: self.level })
        }
    }

    /// Refuses a configuration in which a setting of a later level than the journal's differs from its default.
    pub fn require_level_for(&self, settings: &Config) -> Result<(), Error> {
        if self.level >= 2 {
            return Ok(());
        }
        if settings.kafka.as_ref().and_then(config::EventFormat::of) == Some(config::EventFormat::ProtoJson) {
            return self.require_level(2, "the event format protojson");
        }
        let defaults = config::remove_later_settings(&mut config::defaults());
        let later = config::remove_later_settings(&mut settings.clone());
        match later.iter().find(|setting| !defaults.contains(setting)) {
            Some(changed) => self.require_level(2, &format!("the setting {}", changed.path)),
            None => Ok(()),
        }
    }

    /// Refuses a submission whose jobs a replica of the journal's level would start too early, or beside the
    /// wrong pods. A workload is not refused for the second, since one that already runs must go on during an upgrade.
    pub fn require_level_for_jobs(&self, submit: &Submit) -> Result<(), Error> {
        if self.level == 1 && submit.jobs.iter().any(|job| job.not_before.is_some()) {
            return self.require_level(2, &format!("the annotation {}", spec::NOT_BEFORE));
        }
        if self.level == 1
            && let Some(feature) = later_feature_of(submit)
        {
            return self.require_level(2, feature);
        }
        if self.level == 1 && submit.specs.iter().any(|spec| spec.annotations.contains_key(attachments::ANNOTATION)) {
            return self.require_level(2, &format!("the annotation {}", attachments::ANNOTATION));
        }
        if self.level == 1 && submit.object.is_none() && submit.shapes.iter().any(matching::has_pod_rules) {
            return self.require_level(2, "required pod affinity, pod anti-affinity or topology spread");
        }
        Ok(())
    }

    /// Turns an event's id, whose first number is its record's position, into the id that users see.
    ///
    /// The two are the same until a journal is restored. Its positions are then used a second time, while consumers
    /// still hold the ids of what was lost. So each restore moves all later public ids far up.
    pub fn public_id(&self, id: EventId) -> EventId {
        let restore = self.restores.iter().rfind(|Proto(restore)| restore.common < id.position);
        EventId { position: id.position + restore.map_or(0, |Proto(restore)| restore.event_id_offset), ..id }
    }

    /// The reverse of [`Self::public_id`]. Fails for an id that this journal has not reached, or that belongs to a part
    /// which a restore has lost.
    pub fn internal_id(&self, public: EventId) -> Result<EventId, Error> {
        let offsets = self.restores.iter().map(|Proto(restore)| restore.event_id_offset).chain([0]);
        offsets
            .filter_map(|offset| public.position.checked_sub(offset))
            .filter(|&position| position <= self.position)
            .map(|position| EventId { position, ..public })
            .find(|&id| self.public_id(id) == public)
            .ok_or(Error::UnknownEvent(public))
    }
}

/// Names something that the submission asks for, and that a replica of level 1 would pass over.
fn later_feature_of(submit: &Submit) -> Option<&'static str> {
    let is_list = |array: &Array| !array.later_ranges.is_empty() || !array.entries.is_empty();
    let names_array = |dependency: &Dependency| matches!(dependency.target, Some(Target::Array(_)));
    let features = [
        (submit.array.as_ref().is_some_and(is_list), "an array of a list of indexes or of lines"),
        (submit.dependencies.iter().any(names_array), "a dependency on an array"),
        (submit.jobs.iter().any(|job| job.priority < 0), "a negative priority"),
        (submit.jobs.iter().any(|job| job.held), "holding a job"),
        (submit.specs.iter().any(|spec| retry::own_retries(spec) > 0), "giving a job retries of its own"),
    ];
    features.into_iter().find(|&(is_used, _)| is_used).map(|(_, name)| name)
}
