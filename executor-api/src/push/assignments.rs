//! Sends an executor its assignments: the leases of new runs, and stops for runs that the journal has ended.

use std::mem;

use foldhash::HashMap;
use muster_ingester::{Error, Snapshot};
use muster_model::gang::GangId;
use muster_model::job::{NodeLocation, ShapeId};
use muster_model::node::ADDRESS_LABEL;
use muster_model::{JobId, RunId, retry, spec};
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::to_agent::Message as Outbound;
use muster_proto::v1::{AssignedRun, AssignedSpec, Assignments, GangPeer};
use muster_query::peers::{gang_peers, needs_peers};
use muster_secrets::Vault;
use prost::Message;
use tonic::Status;

use super::attachment::{Attachment, UnsentLease, UnsentWork};
use crate::data_objects::LeaseData;
use crate::lease::SubmittedSpecId;
use crate::liveness::{max_silence_seconds, silence_before_retry};
use crate::registry::SharedRegistry;
use crate::writer::ExecutorWriter;
use crate::{reports, to_status};

/// A message takes no further lease once it has this size.
const MESSAGE_BYTES: usize = 1 << 20;
/// About what a lease adds to a message, apart from its spec and its node's name.
const LEASE_BYTES: usize = 32;
const STOPS_PER_MESSAGE: usize = 50_000;

type PeersByGang = HashMap<GangId, Vec<GangPeer>>;

/// The loop that sends one push stream's assignments.
pub struct AssignmentSender<'a> {
    pub attachment: &'a Attachment,
    pub registry: &'a SharedRegistry,
    pub writer: &'a ExecutorWriter,
    pub vault: Option<&'a Vault>,
    /// Whether the executor reports each lease as taken up, and waits for the acknowledgement before it starts the run.
    /// An older executor does not. Nor can it take secrets or config maps, or say that a run has stopped.
    pub takes_leases_up: bool,
}

impl AssignmentSender<'_> {
    /// Runs until an error. The registry wakes this loop whenever the journal starts or ends a run of the executor.
    pub async fn run(&self) -> Result<(), Status> {
        loop {
            self.attachment.has_work().await;
            self.registry.catch_up().await.map_err(to_status)?;
            if let Some(work) = self.attachment.take_unsent_work() {
                self.send(work).await?;
            }
        }
    }

    async fn send(&self, UnsentWork { snapshot, stops, mut leases, waits }: UnsentWork) -> Result<(), Status> {
        let mut notes = waits;
        if !self.takes_leases_up {
            notes.extend(stops.iter().map(|run| run.report(Kind::Stopped)));
            let taking_up =
                reports::take_up_leases(self.registry, self.writer, self.attachment.executor(), run_ids(&leases));
            let revoked = taking_up.await.map_err(to_status)?;
            leases.retain(|unsent| !revoked.contains(&unsent.lease.run.id));
        }
        for stops in stops.chunks(STOPS_PER_MESSAGE) {
            let stops = stops.iter().map(|&run| run.into()).collect();
            self.attachment.send(Outbound::Assignments(Assignments { stops, ..Default::default() })).await?;
        }
        let data = self.load_data_objects(&snapshot, run_ids(&leases)).await.map_err(to_status)?;
        leases.retain(|unsent| !data.withheld.contains(&unsent.lease.run.id));
        let peers = self.find_peers(&snapshot, &leases).map_err(to_status)?;
        let mut leases = leases.into_iter().peekable();
        while leases.peek().is_some() {
            let message = next_message(&snapshot, &mut leases, &data, &peers).map_err(to_status)?;
            self.attachment.send(Outbound::Assignments(message)).await?;
        }
        reports::append(self.writer, self.attachment.executor(), notes).await.map_err(to_status)
    }

    /// Returns the members of each gang that has a lease on a plain machine.
    fn find_peers(&self, snapshot: &Snapshot, leases: &[UnsentLease]) -> Result<PeersByGang, Error> {
        let address_of = |place: &NodeLocation| {
            let registry = self.registry.lock();
            registry.executors.get(&*place.executor)?.nodes.get(&*place.node)?.labels.get(ADDRESS_LABEL).cloned()
        };
        let mut peers = PeersByGang::default();
        for UnsentLease { lease, .. } in leases {
            let job = lease.run.id.job();
            if let Some(gang) = lease.run.gang
                && lease.gang_node.as_ref().is_some_and(|node| node.labels.contains_key(ADDRESS_LABEL))
                && !peers.contains_key(&gang)
                && needs_peers(snapshot.submission(job)?.spec(job))
            {
                peers.insert(gang, gang_peers(snapshot, gang, address_of)?);
            }
        }
        Ok(peers)
    }

    /// Loads the runs' secrets and config maps, and ends the runs that cannot have theirs.
    async fn load_data_objects(&self, snapshot: &Snapshot, runs: Vec<RunId>) -> Result<LeaseData, Error> {
        let mut data =
            LeaseData::load(self.registry.journal(), self.vault, snapshot, runs, self.takes_leases_up).await?;
        if !data.endings.is_empty() {
            reports::accept(self.registry, self.writer, self.attachment.executor(), mem::take(&mut data.endings))?
                .await?;
        }
        Ok(data)
    }
}

fn run_ids(leases: &[UnsentLease]) -> Vec<RunId> {
    leases.iter().map(|unsent| unsent.lease.run.id).collect()
}

/// All that the spec of a lease depends on. Leases that agree in this share one spec in their message.
#[derive(PartialEq, Eq, Hash)]
struct SharedSpecKey {
    submitted: SubmittedSpecId,
    /// Set for a task of an array or a member of a workload, whose index makes its spec differ from the shared one.
    individual_job: Option<JobId>,
    shape: ShapeId,
    /// For a member of a gang, the value of the node label that all members must share.
    uniformity_value: Option<String>,
    gang: Option<GangId>,
}

/// Takes as many leases as fit one message.
fn next_message(
    snapshot: &Snapshot,
    leases: &mut impl Iterator<Item = UnsentLease>,
    data: &LeaseData,
    peers: &PeersByGang,
) -> Result<Assignments, Error> {
    let config = snapshot.config.clone().unwrap_or_default();
    let mut message = Assignments::default();
    let mut bytes = 0;
    let mut spec_indexes = HashMap::default();
    let mut silence_by_policy = HashMap::default();
    while bytes < MESSAGE_BYTES
        && let Some(UnsentLease { lease, retry_policy }) = leases.next()
    {
        let run = &lease.run;
        let job = run.id.job();
        let submission = snapshot.submission(job)?;
        if !silence_by_policy.contains_key(&retry_policy) {
            silence_by_policy.insert(retry_policy.clone(), max_silence_seconds(snapshot, retry_policy.as_deref())?);
        }
        let key = SharedSpecKey {
            submitted: SubmittedSpecId::new(&submission, job),
            individual_job: submission.is_individual(job).then_some(job),
            shape: run.shape_id,
            uniformity_value: lease.uniformity_value(&submission).map(String::from),
            gang: run.gang,
        };
        let spec_index = *spec_indexes.entry(key).or_insert_with(|| {
            let may_be_retried = run.gang.is_none() && !spec::fails_fast(submission.spec(job));
            let max_silence_seconds = match retry::own_retries(submission.spec(job)) {
                _ if !may_be_retried => 0,
                0 => silence_by_policy[&retry_policy],
                _ => silence_before_retry(snapshot),
            };
            let spec = AssignedSpec {
                queue: submission.submit.queue.clone(),
                job_set: submission.submit.job_set.clone(),
                owner: submission.owner.clone(),
                spec: Some(lease.spec(&submission)),
                max_silence_seconds,
                groups: submission.submit.groups.clone(),
                preemptible: run.shape.preemptible,
                node_id_label: config.node_id_label().into(),
                priority_class_name_override: config.priority_class_name_override().into(),
                data_objects: data.by_run.get(&run.id).map(|objects| objects.to_vec()).unwrap_or_default(),
                peers: run.gang.and_then(|gang| peers.get(&gang)).cloned().unwrap_or_default(),
                attachments: data.attachments.get(&run.id).map(|attachments| (**attachments).clone()),
            };
            bytes += spec.encoded_len();
            message.specs.push(spec);
            message.specs.len() as u32 - 1
        });
        bytes += LEASE_BYTES + run.place.node.len();
        message.leases.push(AssignedRun {
            run: Some(run.id.into()),
            spec: spec_index,
            node: run.place.node.to_string(),
            device: run.device,
        });
    }
    metrics::counter!("muster_leases_sent_total", "protocol" => "push").increment(message.leases.len() as u64);
    Ok(message)
}
