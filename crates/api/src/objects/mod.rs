//! Reads and writes objects, for both `muster.v1.Objects` and the Kubernetes-style API.
//!
//! An object is a manifest in Kubernetes' form that the journal keeps, with a status. There are three sorts:
//!
//! - *Workloads*, such as a Job or a Deployment, which belong to a queue and run as jobs.
//! - *Data*: secrets, config maps, Services and volume claims.
//! - *Settings*: quotas, priority classes, runtimes, Namespaces, and the cell's configuration.
//!
//! Start with [`ObjectReader`] and [`ObjectWriter`]. `permissions` has who may do what, and `secrets` keeps a secret's
//! values out of the journal. What a manifest means is the business of the crate `muster-workloads`.

mod error;
mod names;
mod paging;
mod permissions;
mod reader;
mod secrets;
pub mod settings;
mod writer;

pub use error::{ObjectError, vault_status};
pub use names::{ObjectName, name_for_new_object};
pub use paging::{ObjectFilter, ObjectPage, ObjectQuery};
pub use permissions::require_writing;
pub use reader::ObjectReader;
pub use secrets::SecretStore;
pub use writer::{ConfigCheck, DeleteOptions, ObjectPart, ObjectWriter};
