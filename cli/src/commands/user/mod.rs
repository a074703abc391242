//! The commands of people who run jobs: submitting them, following them and acting on them.

mod actions;
mod close;
mod explain;
mod job_sets;
mod job_status;
mod jobs;
mod logs;
mod progress;
mod run;
mod run_array;
mod run_input;
mod run_job;
mod run_values;
mod schema;
mod secret;
mod selection;
mod submit;
mod wait;
mod watch;

pub use actions::{CancelArgs, HoldArgs, PreemptArgs, ReleaseArgs, ReprioritizeArgs, RerunArgs};
pub use close::CloseArgs;
pub use explain::ExplainArgs;
pub use job_sets::JobSetsArgs;
pub use job_status::JobStatusArgs;
pub use jobs::{JOB_COLUMNS, JobsArgs};
pub use logs::LogsArgs;
pub use progress::{ProgressExit, print_progress};
pub use run::RunArgs;
pub use run_job::RunExit;
pub use schema::SchemaArgs;
pub use secret::SecretCommand;
pub use submit::SubmitArgs;
pub use wait::WaitArgs;
pub use watch::WatchArgs;
