//! The starting points that several of these tests share, and helpers that define quotas by Kueue's manifests.

use muster_model::JobId;
use muster_proto::v1;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_query::quotas::quota_statuses;
use muster_workloads::ObjectKind;
use muster_workloads::revision::{Rejection, WriteRequest, WriteVerb};

use crate::workloads::yaml;
use crate::world::{World, cores, cores_with, gang_of, node};

/// Settings in which the pool "cpu" may borrow the nodes of the pool "gpu", and the class W may run on tainted nodes.
pub const BORROWING: &str =
    "  W: {priority: 5000, preemptible: true, awayNodeTypes: [{priority: 500, nodeTypes: [{name: gpu}]}]}
wellKnownNodeTypes: [{name: gpu, taints: [{key: gpu, value: '*'}]}]
pools: [{name: cpu, awayPools: [gpu]}, {name: gpu}]";

/// A node with two cores in the pool "cpu", and a tainted one in the pool "gpu".
pub fn two_pools(settings: &str) -> World {
    World::with(settings, &[node("c", 2, "pool: cpu"), node("g", 2, "pool: gpu, taints: [{key: gpu}]")])
}

pub struct WaitingGang {
    pub world: World,
    /// The jobs that are in the gang's way.
    pub running: Vec<JobId>,
}

/// Eight cores, of which four are taken for 100 s, and a gang that has reserved six.
pub fn with_a_waiting_gang(settings: &str) -> WaitingGang {
    let mut world = World::with(settings, &[node("n", 2, "count: 4")]);
    let running = world.submit("first", vec![cores_with(2, "N", "activeDeadlineSeconds: 100"); 2]);
    world.settle();
    world.submit("gang", gang_of("g", 3, cores(2, "N"), &[]));
    world.settle();
    WaitingGang { world, running }
}

/// An ample node that does not time out, and the flavor "any".
pub fn for_quotas(settings: &str) -> World {
    let settings = format!("{settings}\nexecutorTimeoutSeconds: 90000\nleaseTimeoutSeconds: 90000");
    let mut world = World::with(&settings, &[node("n", 100, "")]);
    define(&mut world, "ResourceFlavor", "any", "");
    world
}

/// The queue "q" has a quota of four cores, and its runs have 10 s to be ready. `settings` are further such settings.
pub fn with_ready_timeout(settings: &str) -> World {
    let mut world = for_quotas(&format!("waitForPodsReady: {{timeoutSeconds: 10, {settings}}}"));
    cluster_queue(&mut world, "q", &cpu_quota("4", ""));
    world
}

/// The spec of a queue or a cohort with a quota of CPU in the flavor "any". `quota` is the nominal quota, and may go on
/// with limits. `fields` are further fields of the spec.
pub fn cpu_quota(quota: &str, fields: &str) -> String {
    let flavor = format!("{{name: any, resources: [{{name: cpu, nominalQuota: {quota}}}]}}");
    format!("resourceGroups: [{{coveredResources: [cpu], flavors: [{flavor}]}}], {fields}")
}

/// Creates or replaces one of Kueue's objects, and returns the warnings. `spec` is the fields of its spec.
pub fn try_to_define(world: &mut World, kind: &str, name: &str, spec: &str) -> Result<Vec<String>, Rejection> {
    let kind = ObjectKind::from_user_input(kind).unwrap();
    let key = kind.key("ns", name);
    let body = yaml(&format!("spec: {{{spec}}}"));
    let current = world.state().object(&key).unwrap();
    let verb = if current.is_some() { WriteVerb::Replace } else { WriteVerb::Create };
    let write = WriteRequest {
        kind,
        namespace: key.namespace.clone(),
        name: name.into(),
        verb,
        body,
        manager: "test".into(),
        is_strict: true,
    };
    let revision = write.revise(current.as_ref())?;
    let change = v1::ObjectChange {
        key: Some(key.into()),
        precondition: Some(Precondition::Version(current.map_or(0, |object| object.version))),
        quota: revision.manifest.quota(&Default::default()).unwrap(),
        manifest: Some(v1::Manifest { json: revision.json, ..Default::default() }),
        ..Default::default()
    };
    world.write(Body::ChangeObject(change)).unwrap();
    Ok(revision.warnings)
}

pub fn define(world: &mut World, kind: &str, name: &str, spec: &str) {
    try_to_define(world, kind, name, spec).unwrap();
}

/// Gives the queue a quota, which admits every namespace.
pub fn cluster_queue(world: &mut World, name: &str, spec: &str) {
    define(world, "ClusterQueue", name, &format!("namespaceSelector: {{}}, {spec}"));
}

/// Lets a second pass, submits a job with each number of cores, one after the other, and settles.
pub fn submit_and_settle(world: &mut World, queue: &str, class: &str, sizes: &[u32]) -> Vec<JobId> {
    world.clock += 1000;
    let jobs = sizes.iter().flat_map(|&size| world.submit(queue, vec![cores(size, class)])).collect();
    world.settle();
    jobs
}

/// How many cores of its first flavor are available to the queue.
pub fn available_cores(world: &World, queue: &str) -> i64 {
    let status = quota_statuses(world.state()).unwrap().into_iter().find(|status| status.name == queue).unwrap();
    status.uses[0].available / 1000
}

/// Returns the sentence that tells why the job's latest run ended.
pub fn last_message(world: &World, job: JobId) -> String {
    world.job(job).runs.last().unwrap().message()
}
