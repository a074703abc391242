//! The environment variables by which each replica of a training job learns its own rank and its peers' addresses. Each
//! framework reads different ones, which are set as Kubeflow's training operator sets them.

use muster_proto::core::{Container, EnvVar, EnvVarSource, ObjectFieldSelector, PodSpec};
use muster_proto::v1::Membership;
use muster_proto::v1::membership::Role;
use serde_json::{Map, Value, json};

use super::host_name::host_name;
use super::mpi;
use super::network::MemberNetwork;
use crate::kinds::Framework;

pub fn env_var(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: Some(name.into()), value: Some(value.to_string()), ..Default::default() }
}

/// Returns the containers that get the framework's variables: for TensorFlow the one named `tensorflow`, for MPI the
/// first, and otherwise all.
pub fn receiving_containers(pod: &mut PodSpec, framework: Framework) -> impl Iterator<Item = &mut Container> {
    let limit = if framework == Framework::Mpi { 1 } else { usize::MAX };
    let containers = pod.containers.iter_mut();
    containers
        .filter(move |container| framework != Framework::TensorFlow || container.name() == "tensorflow")
        .take(limit)
}

/// Returns all variables of one replica. Their names and their order are the same on every network, so two such lists
/// can be compared entry by entry.
pub fn training_variables(member: &Membership, framework: Framework, network: &dyn MemberNetwork) -> Vec<EnvVar> {
    let peers = Peers { member, network };
    let mut variables: Vec<_> = member.variables.iter().map(|(name, value)| env_var(name, value)).collect();
    variables.extend(match framework {
        Framework::TensorFlow => peers.tensorflow(),
        Framework::PyTorch => peers.pytorch(),
        Framework::XGBoost => peers.xgboost(),
        Framework::MxNet => peers.mxnet(),
        Framework::Paddle => peers.paddle(),
        Framework::Jax => peers.jax(),
        Framework::Mpi => peers.mpi(),
    });
    variables
}

/// The replicas of a training job, as one of them sees them.
struct Peers<'a> {
    /// The replica whose variables are wanted.
    member: &'a Membership,
    network: &'a dyn MemberNetwork,
}

impl Peers<'_> {
    fn role(&self, name: &str) -> Option<&Role> {
        self.member.roles.iter().find(|role| role.name == name)
    }

    fn replicas(&self, role: &str) -> u32 {
        self.role(role).map_or(0, |role| role.replicas)
    }

    /// Returns the port that a role's template has for the framework.
    fn declared_port(&self, role: &str) -> u32 {
        self.role(role).map_or(0, |role| role.port)
    }

    fn total_replicas(&self) -> u32 {
        self.member.roles.iter().map(|role| role.replicas).sum()
    }

    fn host(&self, role: &str, index: u32) -> String {
        self.network.host(host_name(self.member, role, index))
    }

    /// Numbers a replica among all of the job's. Workers come last, so that the others keep their numbers when the job
    /// gets more workers.
    fn ordinal(&self, role: &str, index: u32) -> u32 {
        let comes_first = |other: &&Role| other.name != "worker" && (role == "worker" || *other.name < *role);
        self.member.roles.iter().filter(comes_first).map(|earlier| earlier.replicas).sum::<u32>() + index
    }

    fn port(&self, role: &str, index: u32) -> u32 {
        self.network.port(self.ordinal(role, index), self.declared_port(role))
    }

    /// The master has rank 0, and the workers follow.
    fn rank(&self) -> u32 {
        if self.member.role == "master" { 0 } else { self.member.index + 1 }
    }

    /// Returns a JSON map with an entry for each role.
    fn map_roles(&self, describe: impl Fn(&Role) -> Value) -> Map<String, Value> {
        self.member.roles.iter().map(|role| (role.name.clone(), describe(role))).collect()
    }

    fn tensorflow(&self) -> Vec<EnvVar> {
        // A single replica is not distributed training.
        if self.total_replicas() == 1 {
            return Vec::new();
        }
        let Membership { role, index, .. } = self.member;
        let address = |role: &str, index| {
            format!("{}:{}", self.network.qualified_host(host_name(self.member, role, index)), self.port(role, index))
        };
        let addresses = |role: &str| (0..self.replicas(role)).map(|index| address(role, index)).collect::<Value>();
        let task = json!({"type": role, "index": index});
        let config = if self.member.dynamic_workers {
            // Workers come and go, so each replica is told only of itself and of the servers that it needs.
            let cluster = match &**role {
                "worker" => json!({"worker": {index.to_string(): address(role, *index)}, "ps": addresses("ps")}),
                "ps" => json!({"worker": {}, "ps": [address(role, *index)]}),
                _ => json!({"worker": {}, "ps": []}),
            };
            json!({"cluster": cluster, "task": task})
        } else {
            json!({"cluster": self.map_roles(|role| addresses(&role.name)), "task": task, "environment": "cloud"})
        };
        vec![env_var("TF_CONFIG", config)]
    }

    fn pytorch(&self) -> Vec<EnvVar> {
        let mut variables = Vec::new();
        if self.replicas("master") > 0 {
            let host = self.host("master", 0);
            let port = self.port("master", 0);
            variables.extend([
                env_var("MASTER_ADDR", &host),
                env_var("MASTER_PORT", port),
                env_var("RANK", self.rank()),
                // `torchrun` reads the same under these names.
                env_var("PET_MASTER_ADDR", &host),
                env_var("PET_MASTER_PORT", port),
                env_var("PET_NODE_RANK", self.rank()),
            ]);
        }
        // An elastic job's workers meet at a rendezvous, which is on worker 0 unless the job names another host.
        if let Some(rendezvous) = &self.member.rendezvous {
            let port = if rendezvous.port > 0 { rendezvous.port } else { self.declared_port("worker") };
            let endpoint = match &*rendezvous.host {
                "" => format!("{}:{}", self.host("worker", 0), self.network.port(self.ordinal("worker", 0), port)),
                elsewhere => format!("{elsewhere}:{port}"),
            };
            variables.push(env_var("PET_RDZV_ENDPOINT", endpoint));
        }
        variables
    }

    fn xgboost(&self) -> Vec<EnvVar> {
        let mut variables = vec![
            env_var("MASTER_ADDR", self.host("master", 0)),
            env_var("MASTER_PORT", self.port("master", 0)),
            env_var("RANK", self.rank()),
        ];
        if self.total_replicas() > 1 {
            let hosts: Vec<_> = (0..self.replicas("worker")).map(|index| self.host("worker", index)).collect();
            let worker_index = if self.member.role == "worker" { self.member.index } else { 0 };
            variables.extend([
                env_var("WORKER_PORT", self.port("worker", worker_index)),
                env_var("WORKER_ADDRS", hosts.join(",")),
            ]);
        }
        variables
    }

    fn mxnet(&self) -> Vec<EnvVar> {
        let Membership { role, index, .. } = self.member;
        let addresses = |Role { name, replicas, .. }: &Role| {
            (0..*replicas).map(|index| json!({"url": self.host(name, index), "port": self.port(name, index)})).collect()
        };
        let labels = self.map_roles(|role| role.label.as_str().into());
        let config =
            json!({"cluster": self.map_roles(addresses), "labels": labels, "task": {"type": role, "index": index}});
        let has_scheduler = self.replicas("scheduler") > 0;
        let host = if has_scheduler { self.host("scheduler", 0) } else { String::new() };
        let port = if has_scheduler { self.port("scheduler", 0) } else { 0 };
        let mut variables =
            vec![env_var("MX_CONFIG", config), env_var("DMLC_PS_ROOT_URI", host), env_var("DMLC_PS_ROOT_PORT", port)];
        if role == "worker" {
            variables.push(env_var("DMLC_WORKER_ID", index));
        }
        variables
    }

    fn paddle(&self) -> Vec<EnvVar> {
        let leading_role = if self.replicas("master") > 0 { "master" } else { "worker" };
        let port = self.port(leading_role, 0);
        if self.member.role != leading_role || self.member.index > 0 {
            return vec![env_var("PADDLE_MASTER", format!("{}:{port}", self.host(leading_role, 0)))];
        }
        // The master itself is given its pod's IP address, which Kubernetes fills in when the pod starts.
        let field_ref = Some(ObjectFieldSelector { field_path: Some("status.podIP".into()), api_version: None });
        let value_from = Some(EnvVarSource { field_ref, ..Default::default() });
        let own_address = EnvVar { name: Some("POD_IP_DUMMY".into()), value: None, value_from };
        vec![own_address, env_var("PADDLE_MASTER", format!("$(POD_IP_DUMMY):{port}"))]
    }

    fn jax(&self) -> Vec<EnvVar> {
        vec![
            env_var("COORDINATOR_ADDRESS", self.host("worker", 0)),
            env_var("COORDINATOR_PORT", self.port("worker", 0)),
            env_var("PROCESS_ID", self.member.index),
        ]
    }

    fn mpi(&self) -> Vec<EnvVar> {
        if self.member.role != "launcher" {
            return Vec::new();
        }
        let directory = self.network.mpi_directory();
        let hosts = format!("{directory}/{}", mpi::HOSTFILE);
        let agent = format!("{directory}/{}", mpi::AGENT);
        let mut variables = vec![
            env_var("OMPI_MCA_orte_default_hostfile", &hosts),
            env_var("OMPI_MCA_plm_rsh_agent", &agent),
            env_var("I_MPI_HYDRA_BOOTSTRAP", "rsh"),
            env_var("I_MPI_HYDRA_BOOTSTRAP_EXEC", &agent),
        ];
        let slots = self.member.slots;
        variables.extend(match &*self.member.mpi_implementation {
            "OpenMPI" => vec![
                env_var("OMPI_MCA_orte_set_default_slots", slots),
                // Only the launcher may start processes in the workers, so none of them can pass that on.
                env_var("OMPI_MCA_plm_rsh_no_tree_spawn", 1),
                // Open MPI 5 has moved these three settings.
                env_var("PRTE_MCA_prte_default_hostfile", hosts),
                env_var("PRTE_MCA_plm_ssh_agent", agent),
                env_var("PRTE_MCA_plm_ssh_no_tree_spawn", 1),
            ],
            "Intel" => vec![env_var("I_MPI_HYDRA_HOST_FILE", hosts), env_var("I_MPI_PERHOST", slots)],
            "MPICH" => vec![
                env_var("HYDRA_HOST_FILE", hosts),
                env_var("HYDRA_LAUNCHER", "rsh"),
                env_var("HYDRA_LAUNCHER_EXEC", agent),
            ],
            _ => Vec::new(),
        });
        variables
    }
}
