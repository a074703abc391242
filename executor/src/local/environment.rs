//! A container's variables and arguments, as Kubernetes would resolve them.

use muster_model::gang;
use std::collections::BTreeMap;

use muster_model::spec::fill_templates;
use muster_proto::core::{Container, EnvVar};

use crate::Lease;

/// The rest of the executor's environment may hold secrets, so jobs do not see it.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR"];

pub type Variables = BTreeMap<String, String>;

pub fn variables(lease: &Lease, container: &Container) -> Result<Variables, String> {
    if !container.env_from.is_empty() {
        return Err("envFrom needs Kubernetes".into());
    }
    let mut variables = Variables::from([
        ("ARMADA_JOB_ID".into(), lease.run.job().text()),
        ("ARMADA_QUEUE".into(), lease.spec.queue.clone()),
        ("ARMADA_JOB_SET_ID".into(), lease.spec.job_set.clone()),
    ]);
    let annotations = lease.spec.spec.iter().flat_map(|spec| &spec.annotations);
    for (annotation, value) in annotations {
        let name = match annotation.as_str() {
            gang::ID => "ARMADA_GANG_ID",
            gang::CARDINALITY => "ARMADA_GANG_CARDINALITY",
            name @ (gang::UNIFORMITY_NAME | gang::UNIFORMITY_VALUE) => name,
            _ => continue,
        };
        variables.insert(name.into(), value.clone());
    }
    for variable in &container.env {
        let name = variable.name();
        if name.is_empty() || name.contains('=') {
            return Err(format!("{name:?} cannot be the name of a variable"));
        }
        let value = match variable.value_from {
            None => expand(variable.value(), &variables),
            Some(_) => {
                field(lease, variable).ok_or_else(|| format!("the valueFrom of variable {name} needs Kubernetes"))?
            }
        };
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

pub fn inherited() -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
}

fn field(lease: &Lease, variable: &EnvVar) -> Option<String> {
    let (spec, job) = (lease.spec.spec.as_ref()?, lease.run.job());
    let path = variable.value_from.as_ref()?.field_ref.as_ref()?.field_path();
    let entry = |prefix, values| {
        let key = path.strip_prefix(prefix)?.strip_suffix("']")?;
        Some(fill_templates(values, job).remove(key).unwrap_or_default())
    };
    match path {
        "metadata.name" => Some(job.pod_name()),
        "metadata.namespace" => Some(spec.namespace.clone()),
        "metadata.uid" => Some(lease.run.text()),
        "spec.nodeName" => Some(lease.node.clone()),
        _ => entry("metadata.labels['", &spec.labels).or_else(|| entry("metadata.annotations['", &spec.annotations)),
    }
}

/// The longest value or argument that Linux passes to a program. It also stops variables that double each other.
const MAX_EXPANDED_BYTES: usize = 128 << 10;

/// `$(NAME)` gives the variable's value, and stays as it is if there is no such variable. `$$` gives `$`.
pub fn expand(text: &str, variables: &Variables) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while expanded.len() <= MAX_EXPANDED_BYTES
        && let Some((before, after)) = rest.split_once('$')
    {
        expanded.push_str(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            match variables.get(name) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let variables = Variables::from([("A".into(), "$(B)".into()), ("B".into(), "b".into())]);
        for (text, expanded) in [
            ("$(B)-$(A)", "b-$(B)"),
            ("$$(B) $$$(B)", "$(B) $b"),
            ("$(date) $B $ $(B", "$(date) $B $ $(B"),
            ("$(echo $$)", "$(echo $$)"),
        ] {
            assert_eq!(expand(text, &variables), expanded);
        }
    }
}
