//! The lines of a history that tell of changes to a node and to its executor.

use muster_index::NodeVersion;
use muster_proto::v1::HistoryLine;
use muster_proto::v1::record::Body;

use crate::diff::describe_changes;

/// Returns the line for a node that a record has touched, unless nothing about it has changed.
///
/// `body` is the record's, and `template` has its position, time and author, and the node's name.
pub(super) fn node_line(
    old: Option<NodeVersion>,
    new: Option<NodeVersion>,
    executor: &str,
    body: &Body,
    template: HistoryLine,
) -> Option<HistoryLine> {
    let (action, detail) = match (old, new, body) {
        (_, None, _) => ("node-removed", String::new()),
        (None, Some(new), _) => ("node-added", describe_changes(None, &*new.node.0)),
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
            ("node-changed", describe_changes(Some(&*old.node.0), &*new.node.0))
        }
        (Some(old), Some(new), _) if old.is_executor_silent && !new.is_executor_silent => {
            ("executor-back", String::new())
        }
        _ => return None,
    };
    let who = match body {
        Body::Silence(_) => "scheduler".into(),
        _ if template.who.is_empty() => format!("executor {executor}"),
        _ => template.who.clone(),
    };
    Some(HistoryLine { who, action: action.into(), detail, ..template })
}
