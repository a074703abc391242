//! Serves the members of workloads as Pods, beside the Pods that are stored as objects.
//!
//! `muster_query::pods` makes the Pods. Here `reader` joins them with the stored ones and checks permissions, `table`
//! has the columns of `kubectl get pods`, `logs` serves their output, and `events` what `kubectl describe` adds.

pub mod events;
pub mod logs;
mod reader;
pub mod table;

pub use reader::{FoundObject, PodFinder, list_page};
