use anyhow::Result;
use muster_log::Access;
use muster_model::job::JobState;
use muster_replay::{Until, to_hex};
use serde_json::{Map, json};

use crate::options::{At, Storage};
use crate::output::{Output, Progress};

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    at: At,
}

impl Replay {
    pub fn run(self, output: Output) -> Result<()> {
        let log = self.storage.open(Access::Read)?;
        let mut shown = Progress::new("records folded");
        let replayed =
            muster_replay::replay(&*log, self.at.at.unwrap_or(Until::End), |done, total| shown.set(done, total))?;
        drop(shown);
        let progress = replayed.progress;
        let jobs: Map<_, _> =
            JobState::ALL.into_iter().map(|state| (state.name(), progress.jobs.of(state).into())).collect();
        output.fields(&json!({
            "position": progress.position,
            "time": jiff::Timestamp::from_millisecond(progress.time.0)?.to_string(),
            "hash": to_hex(&progress.hash),
            "digest": to_hex(&replayed.digest),
            "jobs": jobs,
        }))
    }
}
