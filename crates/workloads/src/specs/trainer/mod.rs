//! Kubeflow Trainer's kinds. A runtime is a template for a JobSet, and a TrainJob says what to put into it. `spec` has
//! the fields of both, and `expansion` makes the workload that they stand for together. `reconcile::train_job` runs
//! that.

mod expansion;
mod spec;

pub use self::expansion::{TRAINER_PORT, expand};
pub use self::spec::{RuntimeSpec, TrainJobSpec};
