//! Tells the members of a gang where to find each other, on this machine and on others.

use std::net::IpAddr;
use std::ops::Range;

use muster_model::JobId;
use muster_model::gang::NETWORK_LEVEL;
use muster_model::node::ADDRESS_LABEL;
use muster_proto::v1::{GangPeer, Node};

use crate::lease::{Lease, StringMap};

/// The ports that members get. Linux takes the ports of outgoing connections from above these.
pub const PORTS: Range<u16> = 20_000..32_768;

/// Gives the node the labels by which the server knows its address, and which other machines can reach that.
pub fn label_node(node: &mut Node, address: &str) {
    let is_loopback = address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let network = if is_loopback { format!("loopback.{}", node.name) } else { "plain-machines".into() };
    node.labels.insert(ADDRESS_LABEL.into(), address.into());
    node.labels.insert(NETWORK_LEVEL.into(), network);
}

/// Whether the members that have been placed are on more than one executor.
pub fn span_executors(peers: &[GangPeer]) -> bool {
    let mut executors = peers.iter().map(|peer| &peer.executor).filter(|executor| !executor.is_empty());
    executors.next().is_some_and(|first| executors.any(|other| other != first))
}

/// Returns the port of the member at this place. Executors cannot ask each other which ports are free, so each works
/// out the same one from the gang's first job.
pub fn agreed_port(peers: &[GangPeer], place: u32) -> u16 {
    let first_job = peers.first().and_then(|peer| peer.job).map_or(0, |job| JobId::from(job).0);
    PORTS.start + (first_job.wrapping_add(place.into()) % PORTS.len() as u128) as u16
}

/// Returns the variables of a gang's member. A workload's members have their framework's own instead.
pub fn gang_variables(lease: &Lease) -> StringMap {
    let peers = &lease.spec.peers;
    let rank = peers.iter().position(|peer| peer.job == Some(lease.run.job().into()));
    let Some(rank) = rank.filter(|_| lease.job().membership.is_none()) else { return StringMap::new() };
    let addresses: Vec<_> = peers.iter().map(|peer| peer.address.as_str()).collect();
    StringMap::from([
        ("MUSTER_GANG_RANK".into(), rank.to_string()),
        ("MUSTER_GANG_SIZE".into(), peers.len().to_string()),
        ("MUSTER_GANG_LEADER".into(), addresses[0].into()),
        ("MUSTER_GANG_PORT".into(), agreed_port(peers, 0).to_string()),
        ("MUSTER_GANG_ADDRESSES".into(), addresses.join(",")),
    ])
}
