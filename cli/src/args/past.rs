//! The flags that name a moment or a period of the journal's past: `--at`, `--since` and `--until`.

use anyhow::Result;
use muster_client::Client;
use muster_client::v1::Rewinding;
use muster_client::v1::rewind_request::Moment;
use muster_model::Time;
use muster_query::past::moment_to_text;
use muster_replay::{Period, Until};

use super::connection::ConnectionArgs;
use super::moment;
use crate::output::{ProgressDisplay, print_note};

/// The flag `--at`, with which a command answers about a past moment.
#[derive(clap::Args)]
pub struct AtArgs {
    /// Answer as of a past moment.
    ///
    /// A plain number is a position in the journal. A time may be written like "2030-01-31 14:30", "last tuesday 15:00"
    /// or "2h ago", and is local unless it names a zone. A command that changes something refuses this flag.
    #[arg(long, global = true, value_parser = moment::parse_past, allow_hyphen_values = true)]
    #[arg(value_name = "POSITION|TIME")]
    at: Option<Until>,
}

impl AtArgs {
    /// Returns `None` for the present.
    pub fn moment(&self) -> Option<Until> {
        self.at
    }

    /// Returns a client whose reads are answered as of the moment, and tells the user which record that turned out to
    /// be. Without `--at`, this is an ordinary client.
    pub async fn connect(&self, connection: &ConnectionArgs) -> Result<Client> {
        let client = connection.connect().await?;
        let (moment, time_asked) = match self.at {
            Some(Until::Position(position)) => (Moment::Position(position), String::new()),
            Some(Until::Time(time)) => (Moment::Time(time.into()), format!("{}, ", moment::format_local(time))),
            Some(Until::End) | None => return Ok(client),
        };

        // The server rebuilds the past state from the journal, and reports how far it has come.
        let mut progress = ProgressDisplay::new("records folded");
        let mut reached_position = 0;
        let mut reached_time = None;
        let on_progress = |rewinding: &Rewinding| {
            progress.set(rewinding.position, rewinding.goal);
            reached_position = rewinding.position;
            reached_time = rewinding.time.map(Time::from);
        };
        let past_client = client.at(moment, on_progress).await?;
        drop(progress);

        match reached_time {
            Some(time) if reached_position > 0 => print_note(format_args!(
                "as of {time_asked}the state after record {reached_position}, which is from {}",
                moment::format_local(time)
            )),
            _ => print_note(format_args!("as of {time_asked}the state before the journal's first record")),
        }
        Ok(past_client)
    }
}

/// The flags `--since` and `--until`, which limit a command to a part of the journal.
#[derive(clap::Args)]
pub struct PeriodArgs {
    /// Start at this position or time, and not at the journal's beginning.
    ///
    /// A plain number is a position in the journal. A time may be written like "2030-01-31 14:30", "last tuesday 15:00"
    /// or "2h ago", and is local unless it names a zone. A day alone means its start.
    #[arg(long, global = true, value_parser = moment::parse_past, allow_hyphen_values = true)]
    #[arg(value_name = "POSITION|TIME")]
    since: Option<Until>,
    /// Stop after this position or time, and not at the journal's end.
    #[arg(long, global = true, value_parser = moment::parse, allow_hyphen_values = true, value_name = "POSITION|TIME")]
    until: Option<Until>,
}

impl PeriodArgs {
    /// Returns the start as a request to a server has it.
    pub fn since_text(&self) -> String {
        self.since.map(moment_to_text).unwrap_or_default()
    }

    pub fn until_text(&self) -> String {
        self.until.map(moment_to_text).unwrap_or_default()
    }

    pub fn to_period(&self) -> Period {
        Period { since: self.since, until: self.until.unwrap_or(Until::End) }
    }
}
