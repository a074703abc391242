//! The decisions that an audit could not make again, in groups.

use std::collections::BTreeMap;

use muster_model::Position;

/// Consecutive rounds that were not decided again, all for one reason, with the other such decisions among them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedRounds {
    /// The position of the first of these records.
    pub first: Position,
    /// The position of the last of these records.
    pub last: Position,
    /// How many are rounds.
    pub rounds: u64,
    /// How many hold retries, expiries, pruning or a workload's step.
    pub other_decisions: u64,
    pub reason: SkipReason,
    /// The version of the policy that decided them.
    pub policy_version: u32,
    /// The release of Muster that decided them, if the audit has read the record in which their leader claimed the
    /// lead.
    pub release: Option<String>,
}

/// Why a decision could not be made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// It was made by another version of the policy than this release has.
    OtherPolicy,
    /// It read a state from before the journal's beginning.
    Archived,
}

impl SkipReason {
    pub const ALL: [Self; 2] = [Self::OtherPolicy, Self::Archived];

    /// The word for it in reports and statements.
    pub fn name(self) -> &'static str {
        match self {
            Self::OtherPolicy => "policy",
            Self::Archived => "archived",
        }
    }
}

impl SkippedRounds {
    pub(crate) fn one(position: Position, is_round: bool, reason: SkipReason, policy_version: u32) -> Self {
        Self {
            first: position,
            last: position,
            rounds: is_round.into(),
            other_decisions: (!is_round).into(),
            reason,
            policy_version,
            release: None,
        }
    }
}

/// Gathers skipped decisions into groups. No group reaches across a round that was decided again.
#[derive(Default)]
pub(crate) struct SkipList(Vec<SkipListItem>);

enum SkipListItem {
    /// The epoch is that of the leading scheduler. It stands for the group's release, until that has been looked up.
    Group {
        group: SkippedRounds,
        epoch: Position,
    },
    EndOfGroup,
}

impl SkipList {
    pub fn add(&mut self, added: SkippedRounds, epoch: Position) {
        let terms = |group: &SkippedRounds| (group.reason, group.policy_version, group.release.clone());
        match self.0.last_mut() {
            Some(SkipListItem::Group { group, epoch: earlier })
                if *earlier == epoch && terms(group) == terms(&added) =>
            {
                group.last = added.last;
                group.rounds += added.rounds;
                group.other_decisions += added.other_decisions;
            }
            _ => self.0.push(SkipListItem::Group { group: added, epoch }),
        }
    }

    pub fn end_group(&mut self) {
        if !matches!(self.0.last(), Some(SkipListItem::EndOfGroup)) {
            self.0.push(SkipListItem::EndOfGroup);
        }
    }

    /// Adds the list of the next span. Its leaders may have made their claims in earlier spans.
    pub fn append(&mut self, later: Self, release_by_epoch: &BTreeMap<Position, String>) {
        for item in later.0 {
            match item {
                SkipListItem::Group { group, epoch } => {
                    self.add(SkippedRounds { release: release_by_epoch.get(&epoch).cloned(), ..group }, 0)
                }
                SkipListItem::EndOfGroup => self.end_group(),
            }
        }
    }

    pub fn into_groups(self) -> impl Iterator<Item = SkippedRounds> {
        self.0.into_iter().filter_map(|item| match item {
            SkipListItem::Group { group, .. } => Some(group),
            SkipListItem::EndOfGroup => None,
        })
    }
}
