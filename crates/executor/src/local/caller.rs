//! Gives a command's process the environment of the shell that submitted it, where that is safe.
//!
//! An environment may hold passwords, and every process of an account can read the environments of the others. So a job
//! gets its caller's only if it runs under the caller's own account.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use muster_model::command::attachments::split_variable;
use muster_model::privacy::ANONYMOUS;

use super::supervisor::protocol::ProcessSpec;
use crate::lease::Lease;

/// How the names begin of the variables that describe a job. A job that submits another must not pass its own on.
const JOB_VARIABLES: [&str; 4] = ["ARMADA_GANG_", "MUSTER_ARRAY_", "MUSTER_FILES", "MUSTER_GANG_"];

/// Returns the caller's variables, if the job has them and `account`, which it runs under, is the caller's.
pub fn environment<'a>(lease: &'a Lease, account: &str) -> Option<&'a [Vec<u8>]> {
    let attachments = lease.spec.attachments.as_ref()?;
    // Where nobody signs in, the caller's own word is all there is. It gives away only what is the caller's.
    let caller = if lease.spec.owner == ANONYMOUS { &attachments.account } else { &lease.spec.owner };
    (caller == account && !attachments.environment.is_empty()).then_some(&attachments.environment[..])
}

/// Sets the variables of `environment` for the process, over those that it has.
pub fn set_variables(process: &mut ProcessSpec, environment: &[Vec<u8>]) {
    for (name, value) in environment.iter().filter_map(|entry| split_variable(entry)) {
        if JOB_VARIABLES.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
            continue;
        }
        let (name, value) = (OsStr::from_bytes(name), OsStr::from_bytes(value));
        let variables = process.variables.expose_mut();
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            variables.insert(name.into(), value.into());
        } else {
            variables.retain(|known, _| name != known.as_str());
            process.byte_variables.expose_mut().push((name.into(), value.into()));
        }
    }
}
