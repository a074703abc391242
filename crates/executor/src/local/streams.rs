//! Turns what a job's annotations ask of its standard streams, and its warning signal, into parts of its plan.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_model::run_options::{DeadlineWarning, FilePattern, PatternField, RunOptions};
use muster_model::{ArrayId, array, gang};
use rustix::process::Signal;

use super::supervisor::protocol::{OutputFileSpec, OutputPlan, ProcessSpec, WarningPlan};
use crate::lease::Lease;

/// `main` is the run's first main container, in whose directory and with whose rights the files are opened.
pub fn plan_output(
    options: &RunOptions,
    lease: &Lease,
    main: &ProcessSpec,
    run_directory: &Path,
) -> Result<OutputPlan, String> {
    let plan_file = |pattern: &Option<FilePattern>| {
        pattern.as_ref().map(|pattern| plan_file(pattern, lease, main, run_directory)).transpose()
    };
    // Only one pipe keeps the order in which the job has written to the two streams.
    let is_one_file = options.stdout_file.is_some() && options.stdout_file == options.stderr_file;
    Ok(OutputPlan {
        is_split: options.splits_output && !is_one_file,
        is_attached: options.is_attached,
        stdout_file: plan_file(&options.stdout_file)?,
        stderr_file: plan_file(&options.stderr_file)?.filter(|_| !is_one_file),
    })
}

fn plan_file(
    pattern: &FilePattern,
    lease: &Lease,
    main: &ProcessSpec,
    run_directory: &Path,
) -> Result<OutputFileSpec, String> {
    // A container has no rights on the machine's files.
    if main.runtime_commands.is_some() {
        return Err("output to a file needs an executor without --runtime".into());
    }
    let job = lease.run.job();
    let index = main.variables.expose().get(array::INDEX_VARIABLE);
    let path = PathBuf::from(pattern.expand(|field| match field {
        PatternField::JobId => job.text(),
        PatternField::ArrayId => index.map_or_else(|| job.text(), |_| ArrayId::of(job).to_string()),
        PatternField::ArrayIndex => index.map_or("0", String::as_str).into(),
        PatternField::JobSet => lease.spec.job_set.clone(),
        PatternField::Node => lease.node.clone(),
        PatternField::Attempt => lease.run.attempt().to_string(),
    }));
    if main.directory.join(&path).starts_with(run_directory) {
        return Err(format!(
            "its output file {} would be deleted with its directory; give a full path",
            path.display()
        ));
    }
    let has_siblings = index.is_some() || lease.job().annotations.contains_key(gang::ID);
    let is_own = pattern.has(PatternField::JobId) || (index.is_some() && pattern.has(PatternField::ArrayIndex));
    Ok(OutputFileSpec { path, is_shared: has_siblings && !is_own })
}

pub fn plan_warning(warning: DeadlineWarning, deadline: Duration) -> Result<WarningPlan, String> {
    let signal = match warning.signal {
        "HUP" => Signal::HUP,
        "INT" => Signal::INT,
        "QUIT" => Signal::QUIT,
        "USR1" => Signal::USR1,
        "USR2" => Signal::USR2,
        "ALRM" => Signal::ALARM,
        "TERM" => Signal::TERM,
        "URG" => Signal::URG,
        "XCPU" => Signal::XCPU,
        other => return Err(format!("this executor cannot send the signal {other}")),
    };
    let after = deadline.saturating_sub(Duration::from_secs(warning.seconds_before.into()));
    Ok(WarningPlan { signal: signal.as_raw(), after })
}
