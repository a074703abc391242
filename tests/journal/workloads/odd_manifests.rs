//! Writes manifests in which one value has been replaced at random. Whatever is accepted must be reconciled, folded,
//! scheduled and shown without a panic.

use muster_control::workloads::StateObjects;
use muster_model::Time;
use muster_proto::v1;
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, reconcile, table};
use rand::prelude::*;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::Rig;
use super::manifests::{CONTAINER, training_job, yaml};

const VERBS: [WriteVerb; 5] = [
    WriteVerb::Create,
    WriteVerb::Replace,
    WriteVerb::Apply { force: true },
    WriteVerb::Patch(PatchType::Strategic),
    WriteVerb::Patch(PatchType::Merge),
];

#[test]
fn no_write_and_no_reconciliation_after_it_panics() {
    let mut accepted = 0;
    let mut refused = 0;
    for (seed, sample) in (0..).zip(samples()) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut rig = Rig::new(&[("east", 4)]);
        let kind = ObjectKind::from_document(&sample).unwrap();
        for _ in 0..25 {
            rig.apply(&sample.to_string());
            for _ in 0..8 {
                let mut body = sample.clone();
                replace_one_value(&mut body, &mut random);
                if !try_write(&mut rig, kind, *VERBS.choose(&mut random).unwrap(), body) {
                    refused += 1;
                    continue;
                }
                accepted += 1;
                rig.run_all();
                if let Some(&member) = rig.leased_members().first() {
                    rig.exit(member, random.random_range(0..2));
                }
                rig.wait(random.random_range(0..20));
                table::cells(kind, &rig.document(), Time(0));
            }
            if !rig.document().is_null() {
                rig.change(v1::ObjectChange { delete: true, ..Default::default() });
            }
            assert!(rig.members().is_empty());
        }
    }
    assert!(accepted > 300 && refused > 300, "{accepted} accepted, {refused} refused");
}

/// Checks a write as the API would, stores it if it passes, and returns whether it did. A create replaces the object.
fn try_write(rig: &mut Rig, kind: &'static ObjectKind, verb: WriteVerb, body: Value) -> bool {
    let request = WriteRequest {
        kind,
        namespace: "ns".into(),
        name: "j".into(),
        verb,
        body,
        manager: "other".into(),
        is_strict: false,
    };
    let current = rig.world.state().object(&rig.key).unwrap();
    let config = rig.world.state().config.clone().unwrap();
    let Ok(revision) = request.revise(current.as_ref().filter(|_| verb != WriteVerb::Create)) else { return false };
    // A Job that runs 10,000 pods at once would only make the test slow.
    let is_large = || yaml(&revision.json)["spec"]["parallelism"].as_u64() >= Some(9);
    let objects = StateObjects::new(rig.world.state());
    if reconcile::check_members(&revision.manifest, "q", &config, &objects, &mut Default::default()).is_err()
        || is_large()
    {
        return false;
    }
    if verb == WriteVerb::Create && current.is_some() {
        rig.change(v1::ObjectChange { delete: true, ..Default::default() });
    }
    let manifest = Some(v1::Manifest { json: revision.json, queue: "q".into(), ..Default::default() });
    rig.change(v1::ObjectChange { manifest, ..Default::default() });
    true
}

fn replace_one_value(document: &mut Value, random: &mut StdRng) {
    let odd_values = json!([
        null, 0, 1, 3, -1, 2147483647, 4294967295_u32,
        0.5, true, "", "x", "150%", "é\u{0}", [], [1], {}, {"$patch": "delete"},
    ]);
    let mut pointers = Vec::new();
    collect_pointers(document, String::new(), &mut pointers);
    // Another number in place of a number is the likeliest way to get a manifest that is odd and yet valid.
    let wants_number = random.random_bool(0.4);
    let is_candidate = |pointer: &&String| !wants_number || document.pointer(pointer).unwrap().is_number();
    let pointer = pointers.iter().filter(is_candidate).choose(random);
    let choices = &odd_values.as_array().unwrap()[if wants_number { 0..7 } else { 0..17 }];
    if let Some(value) = pointer.and_then(|pointer| document.pointer_mut(pointer)) {
        *value = choices.choose(random).unwrap().clone();
    }
}

/// Collects the JSON pointers of `value`, which is at `pointer`, and of everything in it.
fn collect_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        collect_pointers(field, format!("{pointer}/{}", key.replace('/', "~1")), pointers);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect_pointers(item, format!("{pointer}/{index}"), pointers);
    }
    pointers.push(pointer);
}

/// Returns valid manifests of every family of workload, with many of their numbers set. All are called `j`.
fn samples() -> Vec<Value> {
    let pod = |policy| format!("{{restartPolicy: {policy}, activeDeadlineSeconds: 9, containers: [{{{CONTAINER}}}]}}");
    let limits = "activeDeadlineSeconds: 50, ttlSecondsAfterFinished: 900, backoffLimit: 2";
    let policy = format!("runPolicy: {{{limits}, schedulingPolicy: {{minAvailable: 2, scheduleTimeoutSeconds: 9}}}}");
    let manifest = |version, kind, spec: &str| {
        format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: j, labels: {{a: b}}}}\nspec: {spec}")
    };
    let indexed_job = format!(
        "{{completions: 3, parallelism: 3, completionMode: Indexed, backoffLimitPerIndex: 1, maxFailedIndexes: 1, \
         {limits}, template: {{spec: {}}}}}",
        pod("Never")
    );
    let work_queue = format!("{{parallelism: 2, {limits}, template: {{spec: {}}}}}", pod("OnFailure"));
    let deployment = format!(
        "{{replicas: 2, minReadySeconds: 1, strategy: {{rollingUpdate: {{maxSurge: 1, maxUnavailable: 1}}}}, \
         selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, spec: {}}}}}",
        pod("Always")
    );
    let small_job = format!("{{completions: 2, backoffLimit: 0, template: {{spec: {}}}}}", pod("Never"));
    let job_set = format!(
        "{{failurePolicy: {{maxRestarts: 1}}, coordinator: {{replicatedJob: a, jobIndex: 1, podIndex: 1}}, \
         replicatedJobs: [{{name: a, replicas: 2, template: {{spec: {small_job}}}}}]}}"
    );
    let elastic = format!("nprocPerNode: 2, elasticPolicy: {{minReplicas: 1, rdzvPort: 1}}, {policy}");
    let manifests = [
        manifest("batch/v1", "Job", &indexed_job),
        manifest("batch/v1", "Job", &work_queue),
        manifest("apps/v1", "Deployment", &deployment),
        manifest("v1", "Pod", &pod("Always")),
        manifest("scheduling.godel.kubewharf.io/v1alpha1", "PodGroup", "{minMember: 2, scheduleTimeoutSeconds: 9}"),
        training_job("PyTorchJob", "Master:1 Worker:2", &elastic),
        training_job("TFJob", "PS:1 Worker:2:ExitCode", &format!("enableDynamicWorker: true, {policy}")),
        training_job("MPIJob", "Launcher:1:Always Worker:2", "slotsPerWorker: 2"),
        manifest(
            "batch/v1",
            "CronJob",
            &format!("{{schedule: '* * * * *', startingDeadlineSeconds: 9, jobTemplate: {{spec: {small_job}}}}}"),
        ),
        manifest("jobset.x-k8s.io/v1alpha2", "JobSet", &job_set),
    ];
    manifests.iter().map(|text| yaml(text)).collect()
}
