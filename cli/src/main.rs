//! The `muster` binary, which is the server, the executors and the client in one.
//!
//! Start at [`commands`], which lists every command and leads to its file. Beside it stand the parts that commands
//! share: [`args`] has the common flags, [`input`] reads files, and [`output`] prints. Results go to standard output,
//! and progress, notes and logs to standard error.
//!
//! A doc comment on a command or a flag is its `--help` text, and also its entry in `docs/reference/commands.md`. Its
//! first paragraph is the summary that `-h` shows. The tests in `reference` keep that page up to date.

mod args;
mod commands;
mod input;
mod logging;
mod output;
#[cfg(test)]
mod reference;
mod signal;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use muster_client::printable;
use muster_executor::local::supervisor;
use muster_ingester::NEWEST_LEVEL;
use muster_log::descriptors;
use muster_scheduler::POLICY_VERSION;

use crate::args::ConnectionArgs;
use crate::commands::{IncompleteAudit, MusterCommand, ProgressExit, RunExit, SUPERVISOR_ARGUMENTS};
use crate::logging::LogFormat;
use crate::output::{OutputFormat, Printer, StdoutClosed, print_note};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The text of `--version`. It has the policy version because an audit can check only the rounds of its own.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!("{} (policy version {POLICY_VERSION}) (format level {NEWEST_LEVEL})", env!("CARGO_PKG_VERSION"))
});

const EXIT_STATUS_HELP: &str = "Exit status: 0 for success, 1 for a failure, 2 for wrong usage, \
    3 for an audit that is incomplete. `muster run` exits as its job did.";

/// A batch scheduler for many clusters and many teams.
///
/// Results go to standard output, and progress and logs to standard error. Wherever a command reads a file, `-` stands
/// for standard input. A duration is written like 90s or 2h, and a quantity as in Kubernetes, like 500m or 8Gi.
#[derive(Parser)]
#[command(version = &**VERSION, after_help = EXIT_STATUS_HELP)]
struct CommandLine {
    #[command(subcommand)]
    command: MusterCommand,
    /// How results are printed.
    #[arg(short, long, global = true, value_enum, default_value_t = OutputFormat::Text)]
    #[arg(help_heading = "Global options")]
    output: OutputFormat,
    /// How the log on standard error is written.
    ///
    /// The variable `MUSTER_LOG_LEVEL` says how much is logged: error, warn, info, debug, or a filter of the `tracing`
    /// library.
    #[arg(long, global = true, value_enum, default_value = "text", env = "MUSTER_LOG_FORMAT")]
    #[arg(help_heading = "Global options")]
    log_format: LogFormat,
    #[command(flatten)]
    connection: ConnectionArgs,
}

fn main() -> ExitCode {
    // The local executor starts this binary once more for each run, as the run's supervisor. A supervisor must have
    // one thread and no log, so it starts before the runtime and the logging do.
    if std::env::args_os().skip(1).eq(SUPERVISOR_ARGUMENTS) {
        return supervisor::supervise().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    run_command()
}

#[tokio::main]
async fn run_command() -> ExitCode {
    let CommandLine { command, output, log_format, connection } = CommandLine::parse();
    logging::start(log_format);
    if command.would_change_the_past() {
        let message = "the past cannot be changed; --at is for commands that read";
        CommandLine::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    // Jobs would inherit the higher limit of open files, and some programs break above the usual one.
    if !command.may_start_jobs() {
        descriptors::raise_limit();
    }
    match command.run(&connection, Printer::new(output), CommandLine::command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(exit) = error.downcast_ref::<RunExit>() {
                exit.end_process();
            }
            if let Some(exit) = error.downcast_ref::<ProgressExit>() {
                return exit.report();
            }
            print_note(format_args!("error: {}", printable(&format!("{error:#}"))));
            if error.is::<IncompleteAudit>() { IncompleteAudit::EXIT_STATUS.into() } else { ExitCode::FAILURE }
        }
    }
}

#[test]
fn the_arguments_are_consistent() {
    CommandLine::command().debug_assert();
}
