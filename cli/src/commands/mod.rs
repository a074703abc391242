//! Every command of `muster`, in a folder for each kind of work:
//!
//! - [`server`] runs servers and executors.
//! - [`user`] submits jobs, follows them and acts on them.
//! - [`objects`] handles Kubernetes manifests, as kubectl does.
//! - [`operator`] manages a running installation: its queues, settings, nodes and health.
//! - [`journal`] works on the journal itself, and asks about the past.
//! - [`testing`] simulates, measures and tests.
//!
//! A file is named after its command. It holds a type with the command's flags, whose doc comment is the command's
//! help, and that type's `run` method. To add a command, write such a file, and add it to [`MusterCommand`].

mod journal;
mod objects;
mod operator;
mod server;
mod testing;
mod user;

use anyhow::Result;
pub use journal::IncompleteAudit;
pub use server::SUPERVISOR_ARGUMENTS;
pub use user::{ProgressExit, RunExit};

use crate::args::ConnectionArgs;
use crate::output::Printer;

/// The commands, in the order in which `--help` lists them. A variant without a doc comment gets its help from its
/// type.
#[derive(clap::Subcommand)]
pub enum MusterCommand {
    Up(server::UpArgs),
    Serve(server::ServeArgs),
    #[command(subcommand)]
    Executor(server::ExecutorCommand),
    Submit(user::SubmitArgs),
    Run(user::RunArgs),
    Watch(user::WatchArgs),
    Jobs(user::JobsArgs),
    JobSets(user::JobSetsArgs),
    Wait(user::WaitArgs),
    Close(user::CloseArgs),
    Logs(user::LogsArgs),
    Explain(user::ExplainArgs),
    Apply(objects::ApplyArgs),
    Get(objects::GetArgs),
    Describe(objects::DescribeArgs),
    Delete(objects::DeleteArgs),
    Cancel(user::CancelArgs),
    #[command(alias = "reprioritise")]
    Reprioritize(user::ReprioritizeArgs),
    Preempt(user::PreemptArgs),
    Hold(user::HoldArgs),
    Release(user::ReleaseArgs),
    Rerun(user::RerunArgs),
    Queue(operator::QueueArgs),
    Config(operator::ConfigArgs),
    #[command(subcommand)]
    RetryPolicy(operator::RetryPolicyCommand),
    Nodes(operator::NodesArgs),
    Top(operator::TopArgs),
    Demand(operator::DemandArgs),
    #[command(subcommand)]
    Auth(operator::AuthCommand),
    #[command(subcommand)]
    Secret(user::SecretCommand),
    #[command(subcommand)]
    Import(operator::ImportCommand),
    Test(testing::TestArgs),
    Status(operator::StatusArgs),
    Upgrade(operator::UpgradeArgs),
    Doctor(operator::DoctorArgs),
    #[command(subcommand)]
    Events(operator::EventsCommand),
    Recovery(operator::RecoveryArgs),
    #[command(subcommand)]
    Log(journal::LogCommand),
    Replay(journal::ReplayArgs),
    Audit(journal::AuditArgs),
    #[command(subcommand)]
    Evidence(journal::EvidenceCommand),
    #[command(subcommand)]
    Key(journal::KeyCommand),
    History(journal::HistoryArgs),
    Usage(journal::UsageArgs),
    Export(journal::ExportArgs),
    Simulate(testing::SimulateArgs),
    Bench(testing::BenchArgs),
    Schema(user::SchemaArgs),
    /// Print a script that makes a shell complete muster's commands and flags.
    ///
    /// In bash, load it with `source <(muster completions bash)`.
    Completions {
        /// The shell to write the script for.
        shell: clap_complete::Shell,
    },
}

impl MusterCommand {
    /// Whether `--at` was given to a subcommand that changes something. clap cannot rule this out, since the same flag
    /// serves that subcommand's siblings.
    pub fn would_change_the_past(&self) -> bool {
        match self {
            Self::Queue(args) => args.would_change_the_past(),
            Self::Config(args) => args.would_change_the_past(),
            Self::Nodes(args) => args.would_change_the_past(),
            _ => false,
        }
    }

    /// Whether jobs may run as descendants of this process.
    pub fn may_start_jobs(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Executor(_) | Self::Bench(_))
    }

    /// Runs the command. `grammar` builds clap's description of the whole command line, for `muster completions`.
    pub async fn run(
        self,
        connection: &ConnectionArgs,
        printer: Printer,
        grammar: fn() -> clap::Command,
    ) -> Result<()> {
        match self {
            Self::Up(args) => args.run(connection, printer).await,
            Self::Serve(args) => args.run(connection, printer).await,
            Self::Executor(command) => command.run(connection).await,
            Self::Submit(args) => args.run(connection, printer).await,
            Self::Run(args) => args.run(connection, printer).await,
            Self::Watch(args) => args.run(connection, printer).await,
            Self::Jobs(args) => args.run(connection, printer).await,
            Self::JobSets(args) => args.run(connection, printer).await,
            Self::Wait(args) => args.run(connection, printer).await,
            Self::Close(args) => args.run(connection, printer).await,
            Self::Schema(args) => args.run(printer),
            Self::Logs(args) => args.run(connection, printer).await,
            Self::Explain(args) => args.run(connection, printer).await,
            Self::Apply(args) => args.run(connection, printer).await,
            Self::Get(args) => args.run(connection, printer).await,
            Self::Describe(args) => args.run(connection, printer).await,
            Self::Delete(args) => args.run(connection, printer).await,
            Self::Cancel(args) => args.run(connection, printer).await,
            Self::Reprioritize(args) => args.run(connection, printer).await,
            Self::Preempt(args) => args.run(connection, printer).await,
            Self::Hold(args) => args.run(connection, printer).await,
            Self::Release(args) => args.run(connection, printer).await,
            Self::Rerun(args) => args.run(connection, printer).await,
            Self::Queue(args) => args.run(connection, printer).await,
            Self::Config(args) => args.run(connection, printer).await,
            Self::RetryPolicy(command) => command.run(connection, printer).await,
            Self::Nodes(args) => args.run(connection, printer).await,
            Self::Top(args) => args.run(connection, printer).await,
            Self::Demand(args) => args.run(connection, printer).await,
            Self::Auth(command) => command.run(connection, printer).await,
            Self::Secret(command) => command.run(connection, printer).await,
            Self::Import(command) => command.run(connection, printer).await,
            Self::Test(args) => args.run(connection, printer).await,
            Self::Status(args) => args.run(connection, printer).await,
            Self::Upgrade(args) => args.run(connection, printer).await,
            Self::Doctor(args) => args.run(connection, printer).await,
            Self::Events(command) => command.run(connection, printer).await,
            Self::Recovery(args) => args.run(connection, printer).await,
            Self::Log(command) => command.run(printer),
            Self::Replay(args) => args.run(printer),
            Self::Audit(args) => args.run(printer).await,
            Self::Evidence(command) => command.run(connection, printer).await,
            Self::Key(command) => command.run(printer),
            Self::History(args) => args.run(connection, printer).await,
            Self::Usage(args) => args.run(connection, printer).await,
            Self::Export(args) => args.run(connection, printer).await,
            Self::Simulate(args) => args.run(printer),
            Self::Bench(args) => args.run(printer).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar(), "muster", &mut script);
                printer.bytes(&script)
            }
        }
    }
}
