//! Services and volume claims reach the members of the workloads that may use them, and objects go with their owners.

use super::Rig;
use super::manifests::{deployment, job, with_metadata};

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
                     spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}";

fn service(name: &str, selector: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{clusterIP: None, selector: {{{selector}}}}}}}"
    )
}

fn services_of_first_member(rig: &Rig) -> Vec<String> {
    let services = rig.spec(rig.members()[0]).membership.unwrap().services;
    services.into_iter().map(|service| service.metadata.unwrap().name.unwrap()).collect()
}

#[test]
fn a_member_gets_the_services_of_its_owner_that_select_it() {
    let mut rig = Rig::new(&[("east", 1), ("west", 1)]);
    rig.apply(&service("mine", "job-name: j"));
    rig.apply(&service("unrelated", "job-name: other"));
    rig.user = "stranger";
    rig.apply(&service("theirs", "job-name: j"));
    rig.user = "owner";
    rig.apply(&job("parallelism: 2"));
    assert_eq!(services_of_first_member(&rig), ["mine"]);
    assert_eq!(rig.leased_members().len(), 1, "the Service does not reach the other cluster");
}

#[test]
fn a_service_that_comes_late_replaces_what_has_not_begun_and_is_reported_for_the_rest() {
    let mut rig = Rig::with_workload(&deployment(""));
    rig.apply_other(&service("web", "a: b"));
    assert_eq!(services_of_first_member(&rig), ["web"]);

    rig.apply(&job(""));
    let members = rig.members();
    rig.apply_other(&service("peers", "job-name: j"));
    assert_eq!(rig.members(), members);
    assert_eq!(rig.status()["conditions"][0]["reason"], "ChangedAfterStart");
}

#[test]
fn a_job_stays_on_the_cluster_that_has_its_claim() {
    let mut rig = Rig::new(&[("west", 1)]);
    rig.apply(CLAIM);
    let volume = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}], containers:";
    rig.apply(&job("completions: 2").replace("containers:", volume));
    assert_eq!(rig.spec(rig.members()[0]).membership.unwrap().volume_claims.len(), 1);
    rig.add_cluster("east", 8);
    rig.apply_other(&job("").replace("name: j}", "name: rival, annotations: {muster/executor: west}}"));
    rig.exit_all(0);
    assert_eq!(rig.world.letters(&rig.members()), "q");
    rig.on("jobs/rival", |rig| rig.exit_all(0));
    assert_eq!(rig.world.nodes_of(&rig.members()), ["west"]);
}

#[test]
fn an_object_goes_with_an_owner_that_has_existed() {
    let mut rig = Rig::with_workload(&deployment(""));
    let uid = rig.document()["metadata"]["uid"].take();
    for (name, uid) in [("owned", uid), ("copied", "of-another-cluster".into())] {
        let owner = format!("ownerReferences: [{{apiVersion: apps/v1, kind: Deployment, name: d, uid: {uid}}}]");
        rig.apply_other(&with_metadata(&job("").replace("name: j}", &format!("name: {name}}}")), &owner));
    }
    rig.delete();
    assert_eq!(rig.names("jobs"), "copied");
}
