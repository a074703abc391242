//! Gives the pods of a Job behind a headless Service, as all of a JobSet's are, their peers' addresses on another network.
//!
//! On Kubernetes such a pod is called `HOSTNAME.SUBDOMAIN`, where the subdomain is the Service's name. People write
//! those names into commands and variables, so they are found there by their form.

use muster_proto::v1::{JobSpec, Membership};
use regex::{Captures, Regex};

use super::edit::edit_pod;
use super::network::MemberNetwork;
use crate::specs::trainer::TRAINER_PORT;

/// The variables in which a TrainJob's trainers are told the port of the first one.
const TRAINER_PORT_VARIABLES: [&str; 3] = ["PET_MASTER_PORT", "DMLC_TRACKER_PORT", "JAX_COORDINATOR_ADDRESS"];

/// Returns the names of the headless Services that select the member.
pub fn names(membership: &Membership) -> impl Iterator<Item = &str> {
    let headless =
        membership.services.iter().filter(|it| it.spec.as_ref().is_some_and(|spec| spec.cluster_ip() == "None"));
    headless.filter_map(|service| service.metadata.as_ref()).map(|metadata| metadata.name())
}

pub fn readdress(spec: &mut JobSpec, network: &dyn MemberNetwork) {
    let JobSpec { membership: Some(membership), pod, namespace, labels, annotations, .. } = spec else { return };
    let subdomains: Vec<_> = names(membership).map(regex::escape).collect();
    // A host name ends with the pod's index, which may be a variable. What follows must not continue the name.
    let pattern = format!(
        r"((?:[a-z0-9-]|\$\{{\w+\}}|\$\(\w+\))+-(?:\d+|\$\w+|\$\{{\w+\}}|\$\(\w+\)))\.(?:{})(?:\.{}(?:\.svc(?:\.cluster\.local)?)?)?($|[^\w.-])",
        subdomains.join("|"),
        regex::escape(namespace)
    );
    let Ok(peer) = Regex::new(&pattern) else { return };
    let translate = |text: &mut String| {
        *text = peer.replace_all(text, |found: &Captures| network.host(found[1].into()) + &found[2]).into_owned();
    };
    labels.values_mut().chain(annotations.values_mut()).for_each(translate);
    edit_pod(pod, |pod| {
        for container in pod.containers.iter_mut().chain(&mut pod.init_containers) {
            container.command.iter_mut().chain(&mut container.args).for_each(translate);
            for variable in &mut container.env {
                let has_trainer_port = TRAINER_PORT_VARIABLES.contains(&variable.name());
                let Some(value) = &mut variable.value else { continue };
                translate(value);
                // Two TrainJobs on one machine cannot both have that port.
                if let Some(start) = value.strip_suffix(&TRAINER_PORT.to_string()).filter(|_| has_trainer_port) {
                    *value = format!("{start}{}", network.port(0, TRAINER_PORT));
                }
            }
        }
    });
}
