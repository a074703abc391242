//! Turns commands into the jobs that stand for them.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::mem;

use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::core::{Container, EnvVar, PodSpec, ResourceRequirements};
use muster_proto::v1::{AttachmentBundle, Command, Config, RunCommandsRequest};
use prost::Message;

use super::attachments::{self, AttachmentRef, BundleBuilder, FILES_VARIABLE};
use super::{runtime, script};
use crate::quantity::{self, UNIT};
use crate::resources::{self, Amounts, CPU, MEMORY, Quantities};
use crate::{Invalid, admission, array, dependency, excerpt, gang, queue, require, retry, run_options, spec};

/// What the scheduler sets aside for a command that names no memory. It is no limit.
const NOMINAL_MEMORY: i64 = (256 << 20) * UNIT;

/// The members of a gang are copies, so a small request could otherwise stand for more than a server's memory holds.
const MAX_LOWERED_BYTES: usize = 128 << 20;

/// The jobs of one call, which still lack the name of their attachments.
pub struct LoweredCommands {
    /// If this is present, its digest must be given to [`Self::into_request`].
    pub bundle: Option<AttachmentBundle>,
    /// How many jobs each command has become. An array is one.
    pub job_counts: Vec<usize>,
    request: JobSubmitRequest,
    /// The files of each job, as in [`AttachmentRef::file_set`].
    file_sets: Vec<Option<usize>>,
}

impl LoweredCommands {
    pub fn into_request(mut self, digest: Option<u128>) -> JobSubmitRequest {
        let has_environment = self.bundle.is_some_and(|bundle| !bundle.environment.is_empty());
        for (job, file_set) in self.request.job_request_items.iter_mut().zip(self.file_sets) {
            if let Some(digest) = digest.filter(|_| has_environment || file_set.is_some()) {
                job.annotations.insert(attachments::ANNOTATION.into(), AttachmentRef { digest, file_set }.to_string());
            }
        }
        self.request
    }
}

/// `fresh_id` must be unique. It names the job set and the gangs of commands that have no client id to name them after.
pub fn lower(request: RunCommandsRequest, config: &Config, fresh_id: &str) -> Result<LoweredCommands, Invalid> {
    let RunCommandsRequest { queue, job_set, commands, environment, account } = request;
    require!(!commands.is_empty(), "the request has no command");
    let job_counts: Vec<_> = commands.iter().map(|command| command.gang_size.max(1) as usize).collect();
    admission::check_job_count(job_counts.iter().sum())?;
    let name_of = |command: &Command, index: usize| match &*command.client_id {
        "" => format!("run-{fresh_id}-{index}"),
        client_id => format!("run-{client_id}"),
    };
    let queue = if queue.is_empty() { queue::DEFAULT_NAME.into() } else { queue };
    let job_set_id = if job_set.is_empty() { name_of(&commands[0], 0) } else { job_set };

    let minimums = resources::requests_from(&config.min_job_resources)?;
    let mut bundle = BundleBuilder::new(environment, account)?;
    let mut jobs = Vec::new();
    let mut file_sets = Vec::new();
    let mut bytes = 0;
    for (index, (command, &count)) in commands.into_iter().zip(&job_counts).enumerate() {
        let name = name_of(&command, index);
        let (job, file_set) = lower_one(command, name, &minimums, &mut bundle).map_err(|error| {
            if job_counts.len() > 1 { error.within(format_args!("command {index}")) } else { error }
        })?;
        bytes += count * job.encoded_len();
        require!(bytes <= MAX_LOWERED_BYTES, "the commands' jobs take more than {} MiB", MAX_LOWERED_BYTES >> 20);
        for (member, mut job) in repeat_n(job, count).enumerate() {
            if member > 0 {
                job.annotations.remove(run_options::STDIN);
                if !job.client_id.is_empty() {
                    job.client_id += &format!("-{member}");
                }
            }
            jobs.push(job);
            file_sets.push(file_set);
        }
    }
    let request = JobSubmitRequest { queue, job_set_id, job_request_items: jobs };
    Ok(LoweredCommands { bundle: bundle.finish()?, job_counts, request, file_sets })
}

/// Returns the job, and the index of its files in the bundle.
fn lower_one(
    mut command: Command,
    gang_name: String,
    minimums: &Amounts,
    bundle: &mut BundleBuilder,
) -> Result<(JobSubmitRequestItem, Option<usize>), Invalid> {
    check(&command)?;
    let mut files = mem::take(&mut command.files);
    let mut words = Vec::new();
    if let Some(text) = command.script.take().map(script::as_on_unix).transpose()? {
        let name = if command.script_name.is_empty() { "script" } else { &command.script_name };
        words.extend(script::interpreter(&text)?.iter().map(|word| escape(word)));
        words.push(format!("$({FILES_VARIABLE})/{name}"));
        require!(files.insert(name.into(), text).is_none(), "a file has the script's name, {:?}", excerpt(name));
    }
    words.extend(command.words.iter().map(|word| escape(word)));

    let if_given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let variable = |(name, value): (&String, &String)| EnvVar {
        name: Some(name.clone()),
        value: Some(escape(value)),
        value_from: None,
    };
    let container = Container {
        name: Some("main".into()),
        image: if_given(&command.image),
        command: words,
        env: command.variables.iter().map(variable).collect(),
        working_dir: if_given(&command.working_directory),
        resources: Some(resource_requirements(&command, minimums)),
        ..Default::default()
    };
    let annotations = annotations(&command, gang_name);
    let pod = PodSpec {
        containers: vec![container],
        affinity: Some(runtime::affinity(!command.image.is_empty())),
        node_selector: command.node_selector,
        priority_class_name: if_given(&command.priority_class),
        active_deadline_seconds: (command.deadline_seconds > 0).then_some(command.deadline_seconds.into()),
        termination_grace_period_seconds: command.grace_seconds.map(i64::from),
        ..Default::default()
    };
    let job = JobSubmitRequestItem {
        client_id: command.client_id,
        priority: command.priority as f64,
        labels: command.labels,
        annotations,
        pod_spec: Some((&pod).into()),
        ..Default::default()
    };
    Ok((job, bundle.add_files(files)?))
}

/// Refuses what would be lost in the lowering, or fail only when the job starts. Admission checks the rest.
fn check(command: &Command) -> Result<(), Invalid> {
    let has_program = command.script.is_some() || command.words.first().is_some_and(|word| !word.is_empty());
    require!(has_program, "it names no program and has no script");
    require!(command.script.is_some() || command.script_name.is_empty(), "it has a script's name and no script");
    for path in [&command.directory, &command.working_directory] {
        require!(path.is_empty() || path.starts_with('/'), "the directory {:?} is not absolute", excerpt(path));
    }
    let mut texts = command.words.iter().chain(command.variables.values());
    require!(texts.all(|text| !text.contains('\0')), "no program can be given a word or a variable with a zero byte");
    let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\n', '\0']);
    require!(command.variables.keys().all(is_name), "a variable's name is empty, or has = or a line break");
    require!(command.array_entries.iter().all(|entry| !entry.contains('\n')), "an array's entry has a line break");
    let is_array = !command.array.is_empty() || !command.array_entries.is_empty();
    require!(!(is_array && command.attach_stdin), "the tasks of an array cannot be sent standard input");
    let has_two_streams = command.stdout != command.stderr;
    require!(!(command.merge_output && has_two_streams), "its output is to be one stream, and yet go to two places");
    for (name, amount) in [(CPU, &command.cpu), (MEMORY, &command.memory)] {
        require!(amount.is_empty() || !command.resources.contains_key(name), "it has two amounts of {name}");
    }
    Ok(())
}

/// The words are meant as they were typed, but an executor would expand `$(NAME)` and `$$` in them.
fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// What the command asks for is also its limit. Memory that it does not ask for has none.
fn resource_requirements(command: &Command, minimums: &Amounts) -> ResourceRequirements {
    let named = [(CPU, &command.cpu), (MEMORY, &command.memory)].into_iter().filter(|(_, amount)| !amount.is_empty());
    let asked_for = named.chain(command.resources.iter().map(|(name, amount)| (name.as_str(), amount)));
    let mut limits: Quantities = asked_for.map(|(name, amount)| (name.into(), amount.as_str().into())).collect();
    let at_least = |name: &str, amount: i64| quantity::format(amount.max(resources::amount(minimums, name)));
    limits.entry(CPU.into()).or_insert_with(|| at_least(CPU, UNIT).as_str().into());
    let mut requests = limits.clone();
    requests.entry(MEMORY.into()).or_insert_with(|| at_least(MEMORY, NOMINAL_MEMORY).as_str().into());
    ResourceRequirements { requests, limits, ..Default::default() }
}

fn annotations(command: &Command, gang_name: String) -> BTreeMap<String, String> {
    let flag = |is_set: bool| if is_set { "true".into() } else { String::new() };
    let count = |number: u32| if number > 0 { number.to_string() } else { String::new() };
    let dependencies: Vec<_> = command.after.iter().flat_map(|list| list.split(',')).map(dependency_entry).collect();
    let shares_file = !command.stdout.is_empty() && command.stdout == command.stderr;
    let values = [
        (super::ANNOTATION, flag(true)),
        (super::DIRECTORY, command.directory.clone()),
        (super::UMASK, command.umask.map(|mask| format!("{mask:03o}")).unwrap_or_default()),
        (run_options::SPLIT_OUTPUT, flag(!command.merge_output && !shares_file)),
        (run_options::ATTACHED, flag(command.attached)),
        (run_options::STDIN, flag(command.attach_stdin)),
        (run_options::STDOUT_FILE, command.stdout.clone()),
        (run_options::STDERR_FILE, command.stderr.clone()),
        (run_options::WARNING_SIGNAL, command.warning_signal.clone()),
        (run_options::WARNING_SECONDS, count(command.warning_seconds)),
        (array::ANNOTATION, command.array.clone()),
        // A line break ends each entry, so that a list of blank entries is refused and does not pass for no list.
        (array::ENTRIES, command.array_entries.iter().flat_map(|entry| [entry.as_str(), "\n"]).collect()),
        (gang::ID, if command.gang_size > 0 { gang_name } else { String::new() }),
        (gang::CARDINALITY, count(command.gang_size)),
        (dependency::ANNOTATION, dependencies.join(",")),
        (spec::NOT_BEFORE, command.begin.clone()),
        (retry::ANNOTATION, command.retries.map(|retries| retries.to_string()).unwrap_or_default()),
        (spec::HELD, flag(command.held)),
    ];
    let mut annotations = command.annotations.clone();
    if command.gang_size > 1 {
        // The members are told each other's addresses, which are of no use in another network.
        annotations.entry(gang::REQUIRED_TOPOLOGY.into()).or_insert_with(|| gang::NETWORK_LEVEL.into());
    }
    annotations
        .extend(values.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)));
    annotations
}

/// Writes `ID` or `failed:ID` as the annotation has it. An empty entry becomes one that admission refuses, since it is
/// most often a shell variable that was never set.
fn dependency_entry(entry: &str) -> String {
    match entry.trim().split_once(':') {
        _ if entry.contains('/') => entry.into(),
        Some((condition @ ("succeeded" | "failed" | "ended"), job)) => format!("{condition}:job/{job}"),
        _ => format!("job/{}", entry.trim()),
    }
}
