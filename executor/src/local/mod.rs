//! Runs each container's command as a process on this machine. Images and volumes are ignored.

mod environment;
mod machine;
mod pod;
mod process;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
pub use machine::this_machine;
use muster_model::RunId;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::{Lease, Reporter, Runner};

pub struct Local {
    directory: PathBuf,
    /// Dropping a run's guard stops it.
    runs: HashMap<RunId, DropGuard>,
    tasks: TaskTracker,
}

impl Local {
    /// Under `directory`, each run has `output/<run id>`, which stays, and `work/<run id>` while it is live.
    pub fn new(directory: &Path) -> io::Result<Self> {
        for part in ["output", "work"] {
            std::fs::create_dir_all(directory.join(part))?;
        }
        Ok(Self { directory: std::path::absolute(directory)?, runs: HashMap::default(), tasks: TaskTracker::new() })
    }

    fn path(&self, part: &str, run: RunId) -> PathBuf {
        self.directory.join(part).join(run.text())
    }
}

impl Runner for Local {
    fn start(&mut self, lease: Lease, reporter: &Reporter) {
        let (run, stop) = (lease.run, CancellationToken::new());
        let (output, work) = (self.path("output", run), self.path("work", run));
        self.runs.insert(run, stop.clone().drop_guard());
        self.tasks.spawn(pod::Pod { lease, output, work, reporter: reporter.clone() }.run(stop));
    }

    fn stop(&mut self, run: RunId) {
        self.runs.remove(&run);
    }

    fn output(&self, run: RunId, offset: u64, max_bytes: u32) -> Result<Vec<u8>, String> {
        let read = || {
            let (mut file, mut data) = (File::open(self.path("output", run))?, Vec::new());
            file.seek(SeekFrom::Start(offset.min(file.metadata()?.len())))?;
            file.take(max_bytes.into()).read_to_end(&mut data).map(|_| data)
        };
        read().map_err(|error| format!("the executor cannot read the output of run {run}: {error}"))
    }

    async fn shut_down(mut self) {
        self.runs.clear();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
