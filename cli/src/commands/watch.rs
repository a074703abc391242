use std::collections::HashSet;

use anyhow::Result;
use muster_client::{Client, Event, JobSet, Kind};
use muster_model::EventId;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Watch {
    queue: String,
    job_set: String,
    /// Start after the event with this id
    #[arg(long, value_name = "EVENT_ID", conflicts_with = "exit_if_inactive")]
    from: Option<EventId>,
    /// Show the events so far, and return
    #[arg(long)]
    no_follow: bool,
    /// Return once the set has jobs and all of them have ended
    #[arg(long, conflicts_with = "no_follow")]
    exit_if_inactive: bool,
}

impl Watch {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let (set, mut live) = (JobSet::new(self.queue, self.job_set), HashSet::new());
        let mut show = |event: Event| {
            if event.kind() == Kind::Submitted {
                live.insert(event.job_id().to_owned());
            } else if event.is_final() {
                live.remove(event.job_id());
            }
            output.event(&event).map(|()| live.is_empty())
        };
        // The past comes first, since a set that was once inactive may have jobs again.
        let (mut history, mut inactive) =
            (client.history(&set).after(&self.from.map(EventId::text).unwrap_or_default()), false);
        while let Some(event) = history.next().await? {
            inactive = show(event)?;
        }
        let mut watch = client.watch(&set).after(history.last_id());
        while !(self.no_follow || self.exit_if_inactive && inactive)
            && let Some(event) = watch.next().await?
        {
            inactive = show(event)?;
        }
        Ok(())
    }
}
