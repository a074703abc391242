use anyhow::Result;
use muster_log::Access;
use muster_model::Time;
use muster_model::job::JobState;
use muster_replay::{Until, to_hex};
use serde_json::{Map, json};

use crate::options::Storage;
use crate::output::{Output, Progress};

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    storage: Storage,
    /// Stop at this position, or at a time such as 2030-01-31T12:00:00Z
    #[arg(long, value_parser = until, value_name = "POSITION|TIME")]
    at: Option<Until>,
}

fn until(text: &str) -> Result<Until, String> {
    if let Ok(position) = text.parse() {
        return Ok(Until::Position(position));
    }
    let time: jiff::Timestamp =
        text.parse().map_err(|_| "expected a position, or a time such as 2030-01-31T12:00:00Z")?;
    Ok(Until::Time(Time(time.as_millisecond())))
}

impl Replay {
    pub fn run(self, output: Output) -> Result<()> {
        let log = self.storage.open(Access::Read)?;
        let mut shown = Progress::new("records folded");
        let replayed =
            muster_replay::replay(&*log, self.at.unwrap_or(Until::End), |done, total| shown.set(done, total))?;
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
