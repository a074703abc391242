//! Chooses who answers a question about the past: a server, or the journal itself.

use anyhow::Result;
use clap::ArgMatches;
use clap::parser::ValueSource;
use muster_client::Client;
use muster_client::v1::{
    ExportRequest, ExportedJobs, ExportedRuns, GetHistoryRequest, GetUsageRequest, HistoryPage, UsageReport,
};
use muster_index::{Error, Index, IndexView};
use muster_log::{AccessMode, Log};
use muster_query::history::history;
use muster_query::past::{Viewer, export_jobs, export_runs, usage};
use muster_replay::Until;

use super::connection::ConnectionArgs;
use super::storage::{CheckpointArgs, StorageArgs};
use crate::output::ProgressDisplay;

/// The flags of a command that can ask either.
#[derive(clap::Args)]
pub struct PastSourceArgs {
    // This must come first, since the other fields take their values out of what was parsed.
    #[command(flatten)]
    is_journal_named: IsJournalNamed,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
}

impl PastSourceArgs {
    /// Whichever of a journal and a server is named answers, and the journal if both are. If neither is, that is the
    /// data directory in the working directory if there is one, and otherwise the usual server.
    pub fn reads_journal(&self, connection: &ConnectionArgs) -> bool {
        self.is_journal_named.0 || !connection.names_server() && self.storage.data.is_dir()
    }

    pub fn names_journal(&self) -> bool {
        self.is_journal_named.0
    }

    /// Nothing up to `start` will be asked about, so an index that has to be built may begin at a checkpoint before it.
    pub async fn open(&self, connection: &ConnectionArgs, start: Option<Until>) -> Result<PastSource> {
        if !self.reads_journal(connection) {
            return Ok(PastSource::Server(connection.connect().await?));
        }
        Ok(PastSource::Journal(self.open_index(&*self.storage.open_log(AccessMode::Read)?, start)?))
    }

    /// Returns an index of the journal in `log`. Without `start`, it has the journal's whole Merkle tree.
    pub fn open_index(&self, log: &dyn Log, start: Option<Until>) -> Result<Index> {
        let checkpoints = self.checkpoints.open()?.filter(|_| start.is_some());
        let directory = self.storage.data.join(muster_index::DIRECTORY_NAME);
        let mut progress = ProgressDisplay::new("records indexed");
        let on_progress = |done, total| progress.set(done, total);
        let start = start.unwrap_or(Until::End);
        Ok(muster_index::open_or_build(&directory, log, checkpoints.as_ref(), start, on_progress)?)
    }
}

/// Whether the command line has a flag that says where the journal is. Those have defaults, so their values do not tell.
struct IsJournalNamed(bool);

impl clap::FromArgMatches for IsJournalNamed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
        Ok(Self(["data", "log", "archive"].into_iter().any(is_given)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for IsJournalNamed {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}

/// Answers questions about the past.
pub enum PastSource {
    Server(Client),
    Journal(Index),
}

impl PastSource {
    pub async fn history(&self, request: GetHistoryRequest) -> Result<HistoryPage> {
        self.ask(request, Client::history_page, history).await
    }

    pub async fn usage(&self, request: GetUsageRequest) -> Result<UsageReport> {
        self.ask(request, Client::usage, usage).await
    }

    pub async fn export_runs(&self, request: ExportRequest) -> Result<ExportedRuns> {
        self.ask(request, Client::export_runs, export_runs).await
    }

    pub async fn export_jobs(&self, request: ExportRequest) -> Result<ExportedJobs> {
        self.ask(request, Client::export_jobs, export_jobs).await
    }

    async fn ask<Q, A>(
        &self,
        request: Q,
        call: impl AsyncFnOnce(&Client, Q) -> Result<A, muster_client::Error>,
        read: fn(&IndexView, &Viewer, &Q) -> Result<A, Error>,
    ) -> Result<A> {
        Ok(match self {
            Self::Server(client) => call(client, request).await?,
            Self::Journal(index) => index.read(|view| read(view, &Viewer::unlimited(), &request))?,
        })
    }
}
