//! Where the members of a gang are. Plain machines have no name service, so each member is told the others' addresses.

use muster_ingester::{Error, Snapshot};
use muster_model::gang::GangId;
use muster_model::job::NodeLocation;
use muster_proto::v1::{GangPeer, JobSpec};
use muster_workloads::member;

/// Whether a member of a gang has any use for its peers. The pods of most workloads only start together.
pub fn needs_peers(spec: &JobSpec) -> bool {
    spec.membership.as_ref().is_none_or(member::has_peers)
}

/// Returns the gang's members in the order in which they joined. Those that have ended are among them, so that a member
/// has the same place whenever it starts.
pub fn gang_peers(
    state: &Snapshot,
    gang: GangId,
    address_of: impl Fn(&NodeLocation) -> Option<String>,
) -> Result<Vec<GangPeer>, Error> {
    let mut peers = Vec::new();
    for id in state.gang(gang)?.members {
        let Some(listed) = state.job(id)? else { continue };
        let submission = state.submission(id)?;
        let membership = submission.spec(id).membership.as_ref();
        let host_name = membership.and_then(|membership| member::known_host_name(membership, submission.job(id).index));
        let place = listed.job.runs.last().map(|run| &*run.place);
        peers.push(GangPeer {
            job: Some(id.into()),
            host_name: host_name.unwrap_or_default(),
            executor: place.map(|place| place.executor.to_string()).unwrap_or_default(),
            address: place.and_then(&address_of).unwrap_or_default(),
        });
    }
    Ok(peers)
}
