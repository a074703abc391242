//! The file in which the executor notes when it last heard from the server.
//!
//! A lease may limit how long its run goes on without that, since the job is then retried elsewhere. The run's
//! supervisor reads the file, so that the limit also holds while the executor is away or frozen.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The executor's end of the file.
pub struct ContactFile(File);

impl ContactFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().write(true).create(true).truncate(false).open(path).map(Self)
    }

    pub fn record_contact(&self) {
        if let Err(error) = self.0.write_all_at(&seconds_since_boot().to_be_bytes(), 0) {
            tracing::warn!(%error, "cannot tell the supervisors that the server is in touch");
        }
    }
}

/// Returns how long ago the last contact was, to within a second, or `None` if the file does not say.
pub fn silence(path: &Path) -> Option<Duration> {
    let last_contact = u64::from_be_bytes(fs::read(path).ok()?.try_into().ok()?);
    Some(Duration::from_secs(seconds_since_boot().saturating_sub(last_contact)))
}

/// All processes of a machine share this clock, and nobody can set it.
fn seconds_since_boot() -> u64 {
    clock_gettime(ClockId::Boottime).tv_sec as u64
}
