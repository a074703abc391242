//! A JobSet, which runs several Jobs as one. `spec` has its fields, `validation` checks them, and `children` makes the
//! Jobs, the Service and the claims that it stands for. `reconcile::job_set` acts on it.

mod children;
mod spec;
mod validation;

pub use self::children::{ChildJob, JobSetChildren, RESTART_ATTEMPT};
pub use self::spec::{DependencyStatus, JobSetFailureAction, JobSetSpec, ReplicatedJob, SuccessOperator};
pub use self::validation::{changed_immutable_field, check};
