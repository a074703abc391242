//! Gives the members of a distributed training job (a PyTorchJob, an MPIJob and the like) addresses on plain machines.
//!
//! Each member is a Muster job of its own. On Kubernetes, every member has its own host name, and all may use the same
//! port. Here several may share a machine, so each gets a port of its own. They meet on loopback if one executor has them
//! all, and otherwise at their machines' addresses.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_proto::v1::GangPeer;
use muster_workloads::kinds::Framework;
use muster_workloads::member::{self, MemberNetwork};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::mpi;
use super::peers::{self, PORTS};
use super::supervisor::protocol::UserIds;
use crate::lease::Lease;

pub const LOOPBACK: &str = "127.0.0.1";

/// The training jobs that have a member running on this machine.
#[derive(Default)]
pub struct TrainingJobs(Arc<Mutex<PortTable>>);

#[derive(Default)]
struct PortTable {
    /// The key is the uid of the training job.
    jobs: HashMap<String, JobPorts>,
    /// The ports of all of those jobs.
    assigned: HashSet<u16>,
}

#[derive(Default)]
struct JobPorts {
    /// How many runs of the job's members are live here.
    live_runs: usize,
    /// The key is a member's place among all members, in order of role and index.
    by_place: BTreeMap<u32, u16>,
}

impl TrainingJobs {
    /// If the lease is for a member of a training job or a JobSet, this rewrites the addresses in its spec to those on this
    /// machine, and drops its Kubernetes services. Any other lease stays as it is, and gives `None`.
    pub fn join(&self, lease: &mut Lease, work_directory: &Path) -> Option<TrainingMember> {
        let membership = lease.job().membership.as_ref().filter(|membership| member::has_peers(membership))?;
        // The uid becomes a part of a path.
        let uid: String = membership.uid.chars().filter(char::is_ascii_alphanumeric).collect();
        let joined = self.add_member(uid, lease.spec.peers.clone(), work_directory);
        let spec = Arc::make_mut(&mut lease.spec).spec.as_mut()?;
        spec.services.clear();
        member::readdress(spec, &joined);
        Some(joined)
    }

    /// Gives an adopted run the place that it had.
    pub fn rejoin(&self, record: MemberRecord, work_directory: &Path) -> TrainingMember {
        let mut member = self.add_member(record.job_uid, Vec::new(), work_directory);
        member.running_marker = record.running_marker;
        let PortTable { jobs, assigned } = &mut *self.0.lock();
        assigned.extend(record.ports.values());
        jobs.entry(member.job_uid.clone()).or_default().by_place.extend(record.ports);
        member
    }

    /// Leaves the files of all jobs as they are, since their members go on after this process.
    pub fn leave(&self) {
        self.0.lock().jobs.clear();
    }

    fn add_member(&self, job_uid: String, peers: Vec<GangPeer>, work_directory: &Path) -> TrainingMember {
        self.0.lock().jobs.entry(job_uid.clone()).or_default().live_runs += 1;
        let mpi_directory = work_directory.join(format!("mpi-{job_uid}")).display().to_string();
        // A member that was replaced has the same name as its successor, which comes later.
        let spans_executors = peers::span_executors(&peers);
        let placed = peers.iter().filter(|peer| spans_executors && !peer.address.is_empty());
        let addresses = placed.map(|peer| (peer.host_name.clone(), peer.address.clone())).collect();
        TrainingMember { table: self.0.clone(), job_uid, peers, addresses, mpi_directory, running_marker: None }
    }
}

/// What is written down of a member for the executor's next process.
#[derive(Serialize, Deserialize)]
pub struct MemberRecord {
    job_uid: String,
    /// The ports that the job's members have been given, by their places.
    ports: BTreeMap<u32, u16>,
    running_marker: Option<PathBuf>,
}

/// One run's part in a training job. When the job's last member is dropped, its ports and files are given up.
pub struct TrainingMember {
    table: Arc<Mutex<PortTable>>,
    job_uid: String,
    peers: Vec<GangPeer>,
    /// The address of each member by its host name. It is empty if this executor has them all.
    addresses: HashMap<String, String>,
    /// The directory that the members share if the job is an MPIJob.
    mpi_directory: String,
    /// The file that tells an MPI launcher that this worker is running.
    running_marker: Option<PathBuf>,
}

impl TrainingMember {
    pub fn meets_on_loopback(&self) -> bool {
        self.addresses.is_empty()
    }

    pub fn record(&self) -> MemberRecord {
        let ports = self.table.lock().jobs.get(&self.job_uid).map(|job| job.by_place.clone()).unwrap_or_default();
        MemberRecord { job_uid: self.job_uid.clone(), ports, running_marker: self.running_marker.clone() }
    }

    /// Returns the directory that the members share, which only an MPIJob has.
    pub fn directory_if_mpi(&self, lease: &Lease) -> Option<&Path> {
        let framework = member::framework_of(lease.job().membership.as_ref()?)?;
        (framework == Framework::Mpi).then(|| Path::new(&self.mpi_directory))
    }

    /// Writes what a member of an MPIJob needs into the shared directory. Its processes will run as `run_as`.
    pub fn write_mpi_files(&mut self, lease: &Lease, run_as: Option<UserIds>) -> io::Result<()> {
        if let Some(directory) = self.directory_if_mpi(lease)
            && let Some(membership) = &lease.job().membership
        {
            // The members write the same files, so they take turns.
            let _guard = self.table.lock();
            self.running_marker = mpi::write_files(directory, membership, lease.run, run_as)?;
        }
        Ok(())
    }
}

impl MemberNetwork for TrainingMember {
    fn host(&self, name: String) -> String {
        self.addresses.get(&name).map_or(LOOPBACK, String::as_str).into()
    }

    fn qualified_host(&self, name: String) -> String {
        self.host(name)
    }

    /// If no port is free, the member gets the one that it declared, and will itself report that it cannot listen.
    fn port(&self, place: u32, declared: u32) -> u32 {
        let PortTable { jobs, assigned } = &mut *self.table.lock();
        let job = jobs.entry(self.job_uid.clone()).or_default();
        if let Some(&port) = job.by_place.get(&place) {
            return port.into();
        }
        let agreed = peers::agreed_port(&self.peers, place);
        let chosen = if self.meets_on_loopback() { find_free_port(agreed, assigned) } else { Some(agreed) };
        let Some(port) = chosen else { return declared };
        assigned.insert(port);
        job.by_place.insert(place, port);
        port.into()
    }

    fn mpi_directory(&self) -> &str {
        &self.mpi_directory
    }
}

/// The search starts at the port that a member would expect which later joins on another executor.
fn find_free_port(first: u16, assigned: &HashSet<u16>) -> Option<u16> {
    let mut candidates = (first..PORTS.end).chain(PORTS.start..first);
    candidates.find(|port| !assigned.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
}

impl Drop for TrainingMember {
    /// A file that cannot be removed here goes when the executor next starts.
    fn drop(&mut self) {
        let PortTable { jobs, assigned } = &mut *self.table.lock();
        let Some(job) = jobs.get_mut(&self.job_uid) else { return };
        job.live_runs -= 1;
        if job.live_runs == 0 {
            for port in job.by_place.values() {
                assigned.remove(port);
            }
            jobs.remove(&self.job_uid);
            let _ = fs::remove_dir_all(&self.mpi_directory);
        } else if let Some(marker) = &self.running_marker {
            let _ = fs::remove_file(marker);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_differ_and_are_freed_with_the_last_member() {
        let training_jobs = TrainingJobs::default();
        let directory = tempfile::tempdir().unwrap();
        let member = training_jobs.add_member("a".into(), Vec::new(), directory.path());
        let ports: HashSet<u32> = (0..200).chain(0..200).map(|place| member.port(place, 1)).collect();
        assert_eq!(ports.len(), 200);
        drop(member);
        assert!(training_jobs.0.lock().assigned.is_empty());
    }
}
