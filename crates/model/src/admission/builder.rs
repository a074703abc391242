//! Builds a `Submit` record job by job, and stores only once what its jobs have in common.

use std::mem;
use std::ops::Deref;

use foldhash::HashMap;
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::{Array, Config, GangTerms, JobSpec, Submit, SubmittedJob, Trace};
use prost::Message;

use super::rules::PodRules;
use super::{annotations, pod};
use crate::command::{self, attachments::AttachmentRef};
use crate::resources::{self, Amounts};
use crate::run_options::RunOptions;
use crate::{Invalid, MAX_NAME_BYTES, check_name, dependency, excerpt, gang, job, network, require, spec};

pub const MAX_JOBS_PER_REQUEST: usize = 100_000;
/// The longest client id: the name that a client may give a job, so that submitting it twice creates it only once.
pub const MAX_CLIENT_ID_BYTES: usize = 100;

/// Refuses a request with too many jobs. Callers that can count the jobs before decoding them call this first.
pub fn check_job_count(jobs: usize) -> Result<(), Invalid> {
    require!(jobs <= MAX_JOBS_PER_REQUEST, "the request has {jobs} jobs; the limit is {MAX_JOBS_PER_REQUEST}");
    Ok(())
}

/// The usual answer to an invalid job, which is to refuse its whole request.
pub fn refuse_request(index: usize, error: Invalid) -> Result<(), Invalid> {
    Err(error.within(format_args!("job {index}")))
}

/// Builds the record for one request, or for several requests to the same job set. `C` is a reference to the
/// configuration.
pub struct SubmitBuilder<C> {
    config: C,
    rules: PodRules,
    /// Whether the record is to have exactly one job.
    is_single_job: bool,
    /// The least that a main container must request, from the setting `minJobResources`.
    min_requests: Amounts,
    /// The record so far.
    submit: Submit,
    /// What each distinct item so far has become. The key is the item's encoding without the fields that each job has
    /// for itself.
    parts_by_item: HashMap<Vec<u8>, SharedParts>,
    /// The index in `submit.shapes` of each shape, by its encoding.
    shape_indexes: HashMap<Vec<u8>, u32>,
    /// The number of each gang, as in [`SharedParts::gang`], by the id that the client gave it.
    gang_numbers: HashMap<String, u32>,
}

/// How long a record's lists were at some moment.
#[derive(Clone, Copy)]
struct RecordLengths {
    jobs: usize,
    specs: usize,
    shapes: usize,
    gangs: usize,
    dependencies: usize,
    traces: usize,
}

impl RecordLengths {
    fn of(submit: &Submit) -> Self {
        Self {
            jobs: submit.jobs.len(),
            specs: submit.specs.len(),
            shapes: submit.shapes.len(),
            gangs: submit.gangs.len(),
            dependencies: submit.dependencies.len(),
            traces: submit.traces.len(),
        }
    }
}

/// Where the record holds the parts that a job can share with others.
#[derive(Clone, Copy)]
struct SharedParts {
    /// An index into the record's `specs`.
    spec: u32,
    /// An index into the record's `shapes`.
    shape: u32,
    /// One more than an index into the record's `gangs`, or 0 for a job that is in no gang.
    gang: u32,
}

impl<C: Deref<Target = Config>> SubmitBuilder<C> {
    pub fn new(queue: String, job_set: String, config: C, rules: PodRules) -> Result<Self, Invalid> {
        check_name("queue name", &queue)?;
        check_name("job set id", &job_set)?;
        Ok(Self {
            rules,
            is_single_job: false,
            min_requests: resources::requests_from(&config.min_job_resources)?,
            submit: Submit { queue, job_set, ..Default::default() },
            parts_by_item: HashMap::default(),
            shape_indexes: HashMap::default(),
            gang_numbers: HashMap::default(),
            config,
        })
    }

    /// Adds the jobs of one request. `on_error` gets the index and the error of each invalid job. If it returns `Ok`,
    /// that job is left out. Otherwise the record stays as it was before the request.
    pub fn add_request(
        &mut self,
        items: Vec<JobSubmitRequestItem>,
        trace: Option<Trace>,
        mut on_error: impl FnMut(usize, Invalid) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        check_job_count(items.len())?;
        let before = RecordLengths::of(&self.submit);
        self.is_single_job = before.jobs + items.len() == 1;
        let trace_number = if trace.is_some() { before.traces as u32 + 1 } else { 0 };
        self.submit.traces.extend(trace);
        self.submit.jobs.reserve(items.len());
        for (index, item) in items.into_iter().enumerate() {
            if let Err(error) = self.add_job(item, trace_number) {
                on_error(index, error).inspect_err(|_| self.go_back_to(before))?;
            }
        }
        Ok(())
    }

    /// The record so far.
    pub fn record(&self) -> &Submit {
        &self.submit
    }

    /// Returns the namespace of a job that was submitted with `given`, which may be empty.
    pub fn namespace_for<'a>(&'a self, given: &'a str) -> &'a str {
        if given.is_empty() { self.config.default_namespace() } else { given }
    }

    pub fn finish(self) -> Submit {
        self.submit
    }

    fn go_back_to(&mut self, RecordLengths { jobs, specs, shapes, gangs, dependencies, traces }: RecordLengths) {
        self.submit.jobs.truncate(jobs);
        self.submit.specs.truncate(specs);
        self.submit.shapes.truncate(shapes);
        self.submit.gangs.truncate(gangs);
        self.submit.dependencies.truncate(dependencies);
        self.submit.traces.truncate(traces);
        self.parts_by_item.retain(|_, parts| (parts.spec as usize) < specs);
        self.shape_indexes.retain(|_, index| (*index as usize) < shapes);
        self.gang_numbers.retain(|_, number| *number as usize <= gangs);
    }

    /// Adds one job. Jobs that differ only in priority, client id, external URI, earliest start, hold and dependencies
    /// share a spec, which is checked only once.
    fn add_job(&mut self, mut item: JobSubmitRequestItem, trace: u32) -> Result<(), Invalid> {
        // First take out what each job has for itself. The rest of the item is what jobs can share.
        let priority = job::priority_from_double(mem::take(&mut item.priority))?;
        let client_id = take_client_id(&mut item)?;
        let external_job_uri = take_external_job_uri(&mut item)?;
        let dependencies = match item.annotations.remove(dependency::ANNOTATION) {
            Some(text) => dependency::parse(&text, self.submit.jobs.len() as u32)?,
            None => Vec::new(),
        };
        let not_before = annotations::take_not_before(&mut item.annotations)?.map(|time| time.0);
        let held = annotations::take_held(&mut item.annotations)?;
        let array = self.take_array(&mut item)?;

        let encoded_item = item.encode_to_vec();
        let known_parts = self.parts_by_item.get(&encoded_item).copied();
        let parts = match known_parts {
            Some(parts) => parts,
            None => self.add_shared_parts(item)?,
        };
        let SharedParts { spec, shape, gang } = parts;
        // This hash tells a job that is sent again from another job with the same client id. It is taken before any
        // default is filled in, so that it does not depend on the configuration.
        let sent_as = &mut self.submit.specs[spec as usize].sent_as;
        if *sent_as == 0 && !client_id.is_empty() {
            let hash = blake3::hash(&encoded_item);
            *sent_as = u64::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"));
        }
        if known_parts.is_none() {
            self.parts_by_item.insert(encoded_item, parts);
        }
        let job = SubmittedJob {
            spec,
            shape,
            gang,
            priority,
            client_id,
            external_job_uri,
            not_before,
            trace,
            held,
            index: 0,
        };
        self.submit.jobs.push(job);
        self.submit.dependencies.extend(dependencies);
        self.submit.array = array;
        Ok(())
    }

    /// Returns the tasks that the job stands for, if it is an array.
    fn take_array(&self, item: &mut JobSubmitRequestItem) -> Result<Option<Array>, Invalid> {
        let Some(array) = annotations::take_array(&mut item.annotations)? else { return Ok(None) };
        require!(self.is_single_job, "an array must be the only job of its request");
        require!(!item.annotations.contains_key(gang::ID), "an array cannot be in a gang");
        require!(item.queue_ttl_seconds <= 0, "an array cannot have queueTtlSeconds");
        Ok(Some(array))
    }

    /// Checks an item that is unlike any before it, and adds its spec to the record. Its shape and its gang are added
    /// too, unless the record already has them.
    fn add_shared_parts(&mut self, mut item: JobSubmitRequestItem) -> Result<SharedParts, Invalid> {
        let mut pods = item.pod_spec.into_iter().chain(item.pod_specs);
        let mut pod = pods.next().ok_or_else(|| Invalid("it has no podSpec".into()))?;
        require!(pods.next().is_none(), "it has more than one pod; give podSpec or one entry in podSpecs");
        let is_command = annotations::read_flag(&item.annotations, command::ANNOTATION)?;
        let rules = if is_command && self.rules == PodRules::Armada { PodRules::Command } else { self.rules };
        AttachmentRef::read(&item.annotations)?;
        command::umask(&item.annotations)?;
        let mut shape = pod::admit(&mut pod, item.required_node_labels, &self.config, &self.min_requests, rules)?;
        pod::check_ingress(&item.ingress)?;
        network::check_size(&pod, &item.namespace, &item.services, &item.ingress)?;
        annotations::check_all_known(&item.annotations)?;
        annotations::check_price_band(&item.annotations)?;
        let options = RunOptions::read(&item.annotations)?;
        if options.warning.is_some() {
            options.check_deadline(pod.to_pod_spec().unwrap_or_default().active_deadline_seconds())?;
        }
        shape.requeue_on_preemption = annotations::read_flag(&item.annotations, spec::REQUEUE_ON_PREEMPTION)?;
        let is_gang_open = self.rules != PodRules::Armada;
        let gang = match annotations::read_gang_terms(&mut item.annotations, &shape, &self.config, is_gang_open)? {
            Some(terms) => self.add_gang(terms)?,
            None => 0,
        };
        annotations::check_retries(&item.annotations, gang != 0)?;
        let namespace = self.namespace_for(&item.namespace).to_owned();

        let Submit { specs, shapes, .. } = &mut self.submit;
        specs.push(JobSpec {
            namespace,
            labels: item.labels,
            annotations: item.annotations,
            pod: Some(pod),
            ingress: item.ingress,
            services: item.services,
            scheduler: item.scheduler,
            queue_ttl_seconds: item.queue_ttl_seconds,
            membership: None,
            sent_as: 0,
        });
        let shape = *self.shape_indexes.entry(shape.encode_to_vec()).or_insert_with(|| {
            shapes.push(shape);
            shapes.len() as u32 - 1
        });
        Ok(SharedParts { spec: specs.len() as u32 - 1, shape, gang })
    }

    /// Returns the number of the gang with these terms, and adds it if it is new. All members must give the same terms.
    fn add_gang(&mut self, terms: GangTerms) -> Result<u32, Invalid> {
        let gangs = &mut self.submit.gangs;
        let number = *self.gang_numbers.entry(terms.id.clone()).or_insert_with(|| {
            gangs.push(terms.clone());
            gangs.len() as u32
        });
        if let Some(difference) = gang::first_difference(&gangs[number as usize - 1], &terms).map(gang::describe_term) {
            return Err(Invalid(format!("the members of gang {:?} differ in {difference}", excerpt(&terms.id))));
        }
        Ok(number)
    }
}

fn take_client_id(item: &mut JobSubmitRequestItem) -> Result<String, Invalid> {
    let client_id = mem::take(&mut item.client_id);
    let length = client_id.len();
    require!(length <= MAX_CLIENT_ID_BYTES, "clientId has {length} bytes; the limit is {MAX_CLIENT_ID_BYTES}");
    Ok(client_id)
}

/// The external URI is the job's name in some other system. A client may give it as a field or as an annotation.
fn take_external_job_uri(item: &mut JobSubmitRequestItem) -> Result<String, Invalid> {
    let mut uri = mem::take(&mut item.external_job_uri);
    if uri.is_empty()
        && let Some(annotated) = item.annotations.get(spec::EXTERNAL_JOB_URI)
    {
        uri.clone_from(annotated);
    }
    let length = uri.len();
    require!(length <= MAX_NAME_BYTES, "externalJobUri has {length} bytes; the limit is {MAX_NAME_BYTES}");
    Ok(uri)
}
