//! `muster run`, which submits one command and follows it as if it ran here.
//!
//! This file has the flags, and gathers what only the caller's side knows: its directory, its environment and its
//! files. The server makes the job of that. `run_job` and `run_array` follow it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use muster_client::v1::{Command, RunCommandsRequest, RunCommandsResponse, SubmittedCommand};
use muster_client::{Client, JobSet, printable, unique_id};
use muster_executor::local::own_account_name;
use muster_model::command::attachments;
use muster_model::{Time, array, gang, quantity, require};
use rustix::fs::{Mode, fstat};
use rustix::process::umask;
use serde_json::json;

use super::run_array::follow_array;
use super::run_input;
use super::run_job::{JobFollower, RunExit};
use super::run_values::{
    check_array, check_pattern, parse_begin, parse_deadline, parse_memory, parse_seconds, parse_warning,
};
use crate::args::values::{parse_amount, parse_pair, parse_resource};
use crate::args::{ConnectionArgs, DEFAULT_QUEUE};
use crate::input::read_file;
use crate::output::{Printer, print_note};
use crate::signal::Interruption;

/// Other schedulers read flags from a script's lines that begin so.
const FOREIGN_DIRECTIVES: [&str; 4] = ["#SBATCH", "#HQ ", "#PBS ", "#BSUB "];

/// Run one command as a job, as it would run in this shell.
///
/// On a plain machine the job runs in this directory, and with this environment if it runs under your account. Ctrl-C
/// cancels it. The exit status is the job's, or 128 plus the number of the signal that ended it. It is 125 if Muster
/// failed, or if the job ended without an exit code, as when it was cancelled or could not start.
#[derive(clap::Args)]
pub struct RunArgs {
    /// The queue to submit the job to.
    #[arg(long, default_value = DEFAULT_QUEUE, value_parser = NonEmptyStringValueParser::new())]
    queue: String,
    /// The job set to put the job in. Without this, it gets a new one.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    job_set: Option<String>,
    /// Print the job's id and return, without waiting for the job. Its standard input is then empty.
    #[arg(short, long)]
    detach: bool,
    /// Show all of the job's events on standard error.
    #[arg(short, long)]
    verbose: bool,
    /// Copy this script now, and run the copy. The words after the flags are its arguments.
    ///
    /// Its `#!` line names its interpreter, which is /bin/sh without one.
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// The program to run, and its arguments.
    #[arg(required_unless_present = "script", trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    surroundings: SurroundingArgs,
    #[command(flatten)]
    resources: ResourceArgs,
    #[command(flatten)]
    schedule: ScheduleArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Directory, environment and output")]
struct SurroundingArgs {
    /// Run in this directory, also in a container.
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Run in an empty directory, which is deleted afterwards. Use this if the node does not share your files.
    #[arg(long, conflicts_with = "workdir")]
    scratch: bool,
    /// Give the job this environment variable, wherever it runs.
    ///
    /// Unlike the rest of your environment, it is part of the job, and stays in the journal.
    #[arg(short, long, value_parser = parse_pair, value_name = "NAME=VALUE")]
    env: Vec<(String, String)>,
    /// Do not send this shell's environment.
    #[arg(long)]
    no_env: bool,
    /// Run in this container image. The job then goes only to a node that runs containers.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Leave standard input unread, as a `while read` loop needs. The job's is then empty.
    #[arg(short, long)]
    no_stdin: bool,
    /// Also write the job's standard output to this file on its node, such as logs/%j.out.
    ///
    /// `%j` stands for the job's id, `%A` for its array's id, `%a` for its index, `%x` for its job set, `%N` for its
    /// node and `%r` for its attempt.
    #[arg(long, value_parser = check_pattern, value_name = "PATTERN")]
    stdout: Option<String>,
    /// Also write the job's standard error to this file, which may be that of --stdout.
    #[arg(long, value_parser = check_pattern, value_name = "PATTERN")]
    stderr: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Resources")]
struct ResourceArgs {
    /// How many cores the job gets, such as 4 or 500m. Without this, it gets one.
    #[arg(long, value_parser = parse_amount, value_name = "QUANTITY")]
    cpu: Option<i64>,
    /// How much memory is set aside for the job, such as 4Gi. It is stopped if it uses more.
    ///
    /// Without this, the job has the same share of its node's memory as of the cores, and may use more that is free.
    #[arg(long, value_parser = parse_memory, value_name = "QUANTITY")]
    memory: Option<i64>,
    /// Ask for another resource, such as nvidia.com/gpu=1.
    #[arg(long = "resource", value_parser = parse_resource, value_name = "NAME=QUANTITY")]
    others: Vec<(String, i64)>,
    /// Run only on a node that has this label.
    #[arg(long, value_parser = parse_pair, value_name = "NAME=VALUE")]
    node_selector: Vec<(String, String)>,
    /// Run this many copies, which start together or not at all. Each gets the resources that the flags ask for.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(gang::MAX_MEMBERS)))]
    #[arg(value_name = "MEMBERS", conflicts_with_all = ["array", "each_line", "retries"])]
    gang: Option<u32>,
    /// Run the command once for each of these indexes, such as 1-100, 0-99:5 or 3,5,8-20.
    ///
    /// Each task is a job, and finds its index in `MUSTER_ARRAY_INDEX`. `MAX_RUNNING` limits how many tasks are under
    /// way at once. The tasks' output is not shown, and `muster logs` fetches it. The exit status is 1 unless all
    /// succeed.
    #[arg(long, value_name = "INDEXES[%MAX_RUNNING]", value_parser = check_array)]
    array: Option<String>,
    /// Run the command once for each line of this file that is not blank. `-` is standard input.
    ///
    /// A task finds its line in `MUSTER_ARRAY_ENTRY`, and its index is the line's number, from 1. --array then picks
    /// lines, or gives only a limit, as in %10.
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Starting and stopping")]
struct ScheduleArgs {
    /// The job's priority. Within a queue, a lower number goes first, and it may be negative.
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// The job's priority class, which says how urgent it is and whether it may be preempted.
    ///
    /// Without this, the job gets the class of the setting `defaultPriorityClassName`.
    #[arg(long)]
    priority_class: Option<String>,
    /// Start only after another job, an array or a job set has succeeded.
    ///
    /// Write an id or its start, `ARRAY:INDEX`, `clientId/NAME` or `jobSet/NAME`. With `failed:` or `ended:` in front,
    /// the job waits for that outcome instead.
    #[arg(long, value_name = "DEPENDENCY")]
    after: Vec<String>,
    /// Start no earlier than this time, such as +1h, 18:00 or "2030-01-31 18:00".
    #[arg(long, alias = "not-before", value_parser = parse_begin, value_name = "TIME")]
    begin: Option<Time>,
    /// Do not start the job until `muster release` lets it.
    #[arg(long)]
    hold: bool,
    /// Run the job again if it fails, up to this many times.
    #[arg(long, value_name = "COUNT")]
    retries: Option<u32>,
    /// Stop the job after it has run this long, such as 90s, 2h or 01:30:00. Without this, it has no deadline.
    ///
    /// A job with a short deadline may start sooner, because it can use room that is reserved for a gang.
    #[arg(long, value_parser = parse_deadline, value_name = "DURATION")]
    deadline: Option<u32>,
    /// Send the job a signal before its deadline, such as USR1@5m. Without a duration, it comes a minute before.
    #[arg(long, value_parser = parse_warning, value_name = "SIGNAL[@DURATION]", requires = "deadline")]
    signal: Option<(String, u32)>,
    /// How long the job has between SIGTERM and SIGKILL when it is stopped. Without this, it has 30s.
    #[arg(long, value_parser = parse_seconds, value_name = "DURATION")]
    grace: Option<u32>,
}

impl RunArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let (is_detached, is_verbose) = (self.detach, self.verbose);
        let request = self.into_request().map_err(RunExit::from_error)?;
        let has_input = request.commands[0].attach_stdin;
        let client = connection.connect().await.map_err(RunExit::from_error)?;
        // Signals are caught before the job exists, so that Ctrl-C never leaves it behind.
        let stop = Interruption::catch().map_err(RunExit::from_error)?;
        let (set, SubmittedCommand { job_ids, task_count }) =
            submit(&client, request).await.map_err(RunExit::from_error)?;
        if is_detached {
            let print =
                |id: &String| printer.result(id, json!({"jobId": id, "queue": set.queue, "jobSetId": set.name}));
            job_ids.iter().try_for_each(print)
        } else if task_count > 0 {
            follow_array(&client, &set, &job_ids[0], task_count, stop, printer).await
        } else {
            let follower = JobFollower { client: &client, set: &set, ids: &job_ids, has_input, is_verbose, printer };
            Ok(follower.follow(stop).await?)
        }
    }

    fn into_request(self) -> Result<RunCommandsRequest> {
        let Self { surroundings, resources, schedule, .. } = self;
        // A container gets neither the directory nor the environment, so those need not even leave this machine.
        let is_process = surroundings.image.is_none();
        let runs_here = is_process && !surroundings.scratch && surroundings.workdir.is_none();
        let workdir = surroundings.workdir.map(std::path::absolute).transpose()?;
        let (warning_signal, warning_seconds) = schedule.signal.unwrap_or_default();
        let attached = !self.detach && resources.array.is_none() && resources.each_line.is_none();
        let is_stdin_taken = surroundings.no_stdin || self.script.as_ref().is_some_and(|path| path == "-");
        let merge_output = attached && surroundings.stdout == surroundings.stderr && has_one_place_for_output();
        let command = Command {
            client_id: unique_id(),
            words: self.command,
            script: self.script.as_deref().map(read_script).transpose()?,
            script_name: self.script.as_deref().and_then(script_name).unwrap_or_default(),
            directory: if runs_here { path_as_text(current_directory()?)? } else { String::new() },
            working_directory: workdir.map(path_as_text).transpose()?.unwrap_or_default(),
            variables: surroundings.env.into_iter().collect(),
            image: surroundings.image.unwrap_or_default(),
            stdout: surroundings.stdout.unwrap_or_default(),
            stderr: surroundings.stderr.unwrap_or_default(),
            umask: is_process.then(current_umask),
            attached,
            attach_stdin: attached && !is_stdin_taken && !run_input::is_null(io::stdin()),
            merge_output,
            cpu: resources.cpu.map(quantity::format).unwrap_or_default(),
            memory: resources.memory.map(quantity::format).unwrap_or_default(),
            resources: resources.others.into_iter().map(|(name, amount)| (name, quantity::format(amount))).collect(),
            node_selector: resources.node_selector.into_iter().collect(),
            gang_size: resources.gang.unwrap_or(0),
            array: resources.array.unwrap_or_default(),
            array_entries: resources.each_line.as_deref().map(read_lines).transpose()?.unwrap_or_default(),
            held: schedule.hold,
            retries: schedule.retries,
            priority: schedule.priority,
            priority_class: schedule.priority_class.unwrap_or_default(),
            after: schedule.after,
            begin: schedule.begin.map(Time::to_exact_text).unwrap_or_default(),
            deadline_seconds: schedule.deadline.unwrap_or(0),
            warning_signal,
            warning_seconds,
            grace_seconds: schedule.grace,
            ..Default::default()
        };
        let variables = std::env::vars_os().filter(|_| is_process && !surroundings.no_env);
        Ok(RunCommandsRequest {
            queue: self.queue,
            job_set: self.job_set.unwrap_or_default(),
            commands: vec![command],
            environment: variables.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect(),
            account: own_account_name(),
        })
    }
}

/// Submits the request's one command. A cell that cannot keep the environment runs the command without it.
async fn submit(client: &Client, request: RunCommandsRequest) -> Result<(JobSet, SubmittedCommand)> {
    let needs_secrets = request.commands.iter().any(|command| command.script.is_some());
    let answer = match client.run_commands(request.clone()).await {
        Err(error) if !needs_secrets && error.to_string().starts_with(attachments::NOT_KEPT) => {
            let cause = error.to_string();
            print_note(format_args!("warning: the job runs as with --no-env, since {}", printable(&cause)));
            client.run_commands(RunCommandsRequest { environment: Vec::new(), ..request }).await
        }
        answer => answer,
    };
    let RunCommandsResponse { queue, job_set, mut commands } = answer?;
    let submitted = commands.pop().filter(|command| !command.job_ids.is_empty());
    Ok((JobSet::new(queue, job_set), submitted.context("the server gave no job id")?))
}

/// Returns the directory by the path that the shell knows. Another machine is more likely to have that than the path
/// to which its links lead here.
fn current_directory() -> Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let actual = std::env::current_dir().context("cannot find the current directory; give --workdir or --scratch")?;
    let of_shell = std::env::var_os("PWD").map(PathBuf::from);
    let is_the_same =
        |path: &PathBuf| path.is_absolute() && identity(path).is_some() && identity(path) == identity(&actual);
    Ok(of_shell.filter(is_the_same).unwrap_or(actual))
}

/// Whether standard output and standard error lead to one terminal, pipe or file, where their order shows.
fn has_one_place_for_output() -> bool {
    let places = [fstat(io::stdout()), fstat(io::stderr())].map(|file| file.map(|file| (file.st_dev, file.st_ino)));
    places[0] == places[1] && !run_input::is_null(io::stdout())
}

/// The only way to read the mask is to replace it.
fn current_umask() -> u32 {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask.bits()
}

fn path_as_text(path: PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|path| anyhow!("a job cannot run in {path:?}, which is not UTF-8"))
}

fn read_script(path: &Path) -> Result<Vec<u8>> {
    read_file(path, |bytes| {
        require!(bytes.len() <= attachments::MAX_BYTES, "a script may have {} MiB", attachments::MAX_BYTES >> 20);
        for mark in FOREIGN_DIRECTIVES {
            if bytes.split(|&byte| byte == b'\n').any(|line| line.starts_with(mark.as_bytes())) {
                let mark = mark.trim_end();
                print_note(format_args!("warning: the script's {mark} lines are not read; give those as flags"));
            }
        }
        Ok(bytes.to_vec())
    })
}

/// To the server, no lines would mean a single job.
fn read_lines(path: &Path) -> Result<Vec<String>> {
    read_file(path, |bytes| {
        let lines = array::read_entries(bytes)?;
        require!(!lines.is_empty(), "it has no line to run the command for");
        Ok(lines)
    })
}

/// The copy keeps the script's name where it can.
fn script_name(path: &Path) -> Option<String> {
    path.file_name()?.to_str().filter(|name| *name != "-" && attachments::is_file_name(name)).map(String::from)
}
