//! The lines of a node's history that tell of changes to the node itself and to its executor.

use muster_ingester::{Error, Snapshot};
use muster_model::change::Change;
use muster_proto::v1::record::Body;

use super::line::HistoryLine;
use super::subject::HistorySubject;
use crate::diff::describe_changes;

/// The kinds of record that may change a node. A heartbeat does so if its executor was silent.
pub(super) const NODE_RECORD_KINDS: [&str; 8] = [
    "nodeChanges",
    "cordonExecutor",
    "cordonNode",
    "nodeDeparture",
    "removeNode",
    "deleteExecutor",
    "silence",
    "heartbeat",
];

/// Returns a line for each of a record's `changes` that is about the subject's node.
///
/// `body` is the record's, `template` has its position, time and author, and `before` is a state from before it.
pub(super) fn node_lines(
    subject: &HistorySubject,
    before: &Snapshot,
    changes: &[Change],
    body: &Body,
    template: &HistoryLine,
) -> Result<Vec<HistoryLine>, Error> {
    let mut lines = Vec::new();
    for change in changes {
        let (place, new) = match change {
            Change::NodePut(state) if subject.is_node_at(&state.place) => (&state.place, Some(state)),
            Change::NodeRemoved(place) if subject.is_node_at(place) => (place, None),
            _ => continue,
        };
        let old = before.nodes()?.into_iter().find(|old| old.place.id == place.id);
        let (action, detail) = match (&old, new, body) {
            (_, None, _) => ("node-removed", String::new()),
            (None, Some(new), _) => ("node-added", describe_changes(None, &*new.node)),
            (_, _, Body::CordonExecutor(cordon)) => {
                (if cordon.cordoned { "executor-cordoned" } else { "executor-uncordoned" }, cordon.reason.clone())
            }
            (_, _, Body::CordonNode(cordon)) => {
                (if cordon.cordoned { "node-cordoned" } else { "node-uncordoned" }, String::new())
            }
            (_, Some(new), Body::NodeDeparture(_)) => match new.departure {
                Some(time) => ("node-leaves", format!("at {time}")),
                None => ("node-stays", String::new()),
            },
            (_, _, Body::Silence(_)) => ("executor-silent", String::new()),
            (Some(old), Some(new), _) if old.node != new.node => {
                ("node-changed", describe_changes(Some(&*old.node), &*new.node))
            }
            (Some(old), Some(new), _) if old.executor_silent && !new.executor_silent => {
                ("executor-back", String::new())
            }
            _ => continue,
        };
        let who = match body {
            Body::Silence(_) => "scheduler".into(),
            _ if template.who.is_empty() => format!("executor {}", place.executor),
            _ => template.who.clone(),
        };
        lines.push(HistoryLine { who, action, detail, node: Some(place.node.clone()), ..template.clone() });
    }
    Ok(lines)
}
