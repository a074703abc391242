use std::sync::Arc;

use foldhash::HashMap;
use muster_model::job::Place;
use muster_model::{JobId, Position, RunId};
use muster_proto::v1::{self, decision::Action};

/// A job goes to a node, in place of its victims if it has any.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub job: JobId,
    pub place: Arc<Place>,
    pub victims: Vec<RunId>,
}

/// The journal's form of a round that was decided on the state at `position_read`.
pub fn to_record(decisions: &[Decision], epoch: Position, position_read: Position) -> v1::Round {
    let mut round = v1::Round { epoch, position_read, policy_version: crate::POLICY_VERSION, ..Default::default() };
    let mut node_indexes = HashMap::default();
    for Decision { job, place, victims } in decisions {
        let node = *node_indexes.entry(place.id).or_insert_with(|| {
            round.nodes.push(v1::NodeName { executor: place.executor.to_string(), name: place.node.to_string() });
            round.nodes.len() as u32 - 1
        });
        let job = Some((*job).into());
        let preemptions = victims.iter().map(|&run| {
            let reason = v1::preemption::Reason::Urgency.into();
            Action::Preemption(v1::Preemption { run: Some(run.into()), for_job: job, reason })
        });
        let reason = if victims.is_empty() { v1::lease::Reason::FreeRoom } else { v1::lease::Reason::AfterPreemption };
        let actions = preemptions.chain([Action::Lease(v1::Lease { job, node, reason: reason.into() })]);
        let joined =
            actions.enumerate().map(|(index, action)| v1::Decision { action: Some(action), joins_previous: index > 0 });
        round.decisions.extend(joined);
    }
    round
}
