//! `muster.v1.Cell`, the service for operating a cell: one installation, with its journal and all its replicas.
//!
//! The gate has checked the permission for each of these methods.

use std::sync::Arc;

use muster_auth::Caller;
use muster_ingester::{Error, NEWEST_LEVEL, Snapshot, chain};
use muster_model::job::JobState;
use muster_model::{RecordId, Time};
use muster_proof::HeadSigner;
use muster_proto::v1::cell_server::Cell;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use muster_proto::v1::recovery::Step;
use muster_proto::v1::{
    CellHealth, CellStatus, CordonNodeRequest, CordonNodeResponse, EndRecovery, EndRecoveryRequest,
    EndRecoveryResponse, GetRecoveryRequest, GetRecoveryResponse, GetStatusRequest, Identity, Lead, NodeReference,
    Recovery, Refill, RefillEventsRequest, RefillEventsResponse, RewindRequest, SetNodeDepartureRequest,
    UpgradeJournalRequest, UpgradeJournalResponse, WhoAmIRequest,
};
use muster_query::recovery;
use tonic::{Request, Status};

use super::upgrade::{ReplicaLevelSource, upgrade_journal};
use crate::call::{RecordWriter, Reply, RewindStream, Rewinder, StateReader, reply, to_status};
use crate::health::HealthSource;
use crate::operations::nodes::{self, set_node_cordon};

/// Serves `muster.v1.Cell` for one call.
pub struct CellHandler {
    pub caller: Arc<Caller>,
    pub reader: StateReader,
    pub writer: RecordWriter,
    pub rewinder: Arc<Rewinder>,
    pub health: Arc<dyn HealthSource>,
    pub replica_levels: Arc<ReplicaLevelSource>,
    pub signer: Option<Arc<HeadSigner>>,
}

/// The digest is a hash of the whole state, by which replicas can be compared. It is costly, and so is made only on
/// request.
fn cell_status(
    state: &Snapshot,
    with_digest: bool,
    health: Option<CellHealth>,
    signer: Option<&HeadSigner>,
) -> Result<CellStatus, Error> {
    let progress = &state.progress;
    let lead = |duty: Duty| {
        let lead = Some(progress.leadership(duty)).filter(|lead| lead.epoch > 0)?;
        Some((duty.name(), Lead { address: lead.address.to_string(), epoch: lead.epoch }))
    };
    Ok(CellStatus {
        position: progress.position,
        time: Some(progress.time.into()),
        hash: chain::to_hex(&progress.hash),
        digest: if with_digest { chain::to_hex(&state.digest()?) } else { String::new() },
        leaders: Duty::ALL.into_iter().filter_map(lead).collect(),
        published_through: progress.published,
        pruned_through: progress.pruned_through,
        jobs: JobState::ALL.into_iter().map(|state| (state.name(), progress.jobs.in_state(state))).collect(),
        jobs_pruned: progress.jobs_pruned,
        level: progress.level,
        newest_level: NEWEST_LEVEL,
        release: env!("CARGO_PKG_VERSION").into(),
        health,
        public_key: signer.and_then(|signer| signer.public_key().ok()).map(|key| key.to_string()).unwrap_or_default(),
        signing_trouble: signer.and_then(HeadSigner::trouble).unwrap_or_default(),
    })
}

#[tonic::async_trait]
impl Cell for CellHandler {
    type RewindStream = RewindStream;

    async fn rewind(&self, request: Request<RewindRequest>) -> Reply<RewindStream> {
        let moment =
            request.into_inner().moment.ok_or_else(|| Status::invalid_argument("give a position or a time"))?;
        reply(self.rewinder.clone().rewind_with_progress(moment))
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<CellStatus> {
        let with_digest = request.get_ref().digest;
        // Health is known only for the present.
        let health_source = (!self.reader.is_about_the_past()).then(|| self.health.clone());
        let signer = self.signer.clone();
        let read = move |state: &Snapshot| {
            let health = health_source.map(|source| source.cell_health(state)).transpose()?;
            cell_status(state, with_digest, health, signer.as_deref())
        };
        reply(self.reader.read(read).await?)
    }

    /// After a restore of the journal, this says which jobs are in doubt.
    async fn get_recovery(&self, _: Request<GetRecoveryRequest>) -> Reply<GetRecoveryResponse> {
        reply(GetRecoveryResponse { recovery: self.reader.scan(recovery::recovery_status).await? })
    }

    /// Lets scheduling go on after a restore. It does nothing if no recovery is under way.
    async fn end_recovery(&self, _: Request<EndRecoveryRequest>) -> Reply<EndRecoveryResponse> {
        if let Some(recovery) = &self.reader.present().await?.progress.recovery {
            if recovery.0.topics_read.is_none() {
                return Err(Status::unavailable("a replica is still reading the topics; try again"));
            }
            self.writer.write(Body::Recovery(Recovery { step: Some(Step::End(EndRecovery {})) })).await?;
        }
        reply(EndRecoveryResponse {})
    }

    async fn upgrade_journal(&self, request: Request<UpgradeJournalRequest>) -> Reply<UpgradeJournalResponse> {
        let force = request.into_inner().force;
        reply(upgrade_journal(self.reader.journal(), &self.writer, &self.replica_levels, force).await?)
    }

    async fn cordon_node(&self, request: Request<CordonNodeRequest>) -> Reply<CordonNodeResponse> {
        reply(CordonNodeResponse { executor: set_node_cordon(&self.reader, &self.writer, request.into_inner()).await? })
    }

    async fn set_node_departure(&self, request: Request<SetNodeDepartureRequest>) -> Reply<NodeReference> {
        let SetNodeDepartureRequest { executor, node, leaves_at } = request.into_inner();
        let leaves_at = leaves_at.map(Time::from);
        reply(nodes::set_departure(&self.reader, &self.writer, NodeReference { executor, node }, leaves_at).await?)
    }

    async fn requeue_on_node(&self, request: Request<NodeReference>) -> Reply<NodeReference> {
        reply(nodes::requeue_jobs(&self.reader, &self.writer, request.into_inner()).await?)
    }

    async fn remove_node(&self, request: Request<NodeReference>) -> Reply<NodeReference> {
        reply(nodes::remove_node(&self.reader, &self.writer, request.into_inner()).await?)
    }

    async fn who_am_i(&self, _: Request<WhoAmIRequest>) -> Reply<Identity> {
        let Caller { principal, groups, permissions, .. } = Caller::clone(&self.caller);
        let permissions = permissions.into_iter().map(|permission| permission.name().into()).collect();
        reply(Identity { name: principal, groups, permissions })
    }

    /// Has the publisher write the events after a position to the events topic again.
    async fn refill_events(&self, request: Request<RefillEventsRequest>) -> Reply<RefillEventsResponse> {
        let has_had_a_publisher = self.reader.present().await?.progress.leadership(Duty::Publisher).epoch > 0;
        if !has_had_a_publisher {
            return Err(Status::failed_precondition(
                "there is no events topic: it takes a log on Kafka and the publisher role",
            ));
        }
        let refill = Body::Refill(Refill { after: request.into_inner().after_position });
        let (position, _) = self.writer.write_with_id(RecordId::generate(), refill).await.map_err(to_status)?;
        reply(RefillEventsResponse { position })
    }
}
