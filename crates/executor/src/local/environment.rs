//! Works out a local container's environment variables and arguments, as Kubernetes would.
//!
//! A variable's value may be literal, come from a secret or config map, or describe the pod itself (Kubernetes'
//! *downward API*). Literal values and arguments may refer to earlier variables as `$(NAME)`.

use muster_model::command::attachments::FILES_VARIABLE;
use muster_model::quantity::{self, UNIT};
use muster_model::resources::{self, Amounts};
use muster_proto::core::{Container, EnvFromSource, EnvVar, PodSpec, ResourceFieldSelector};

use super::limits;
use crate::lease::{DataObjectName, Lease, StringMap};

/// References can make a small pod a huge one in the executor's memory, which no job's limit covers.
const MAX_POD_BYTES: usize = 64 << 20;

/// The longest value or argument that Linux passes to a program. It also stops variables that double each other.
const MAX_EXPANDED_BYTES: usize = 128 << 10;

/// What the variables of a pod's containers can refer to.
pub struct VariableResolver<'a> {
    pub lease: &'a Lease,
    pub pod: &'a PodSpec,
    /// The IP address of this machine, which is the pod's too.
    pub address: &'a str,
    /// What the node offers, which is the limit of a container that has none.
    pub capacity: &'a Amounts,
    /// Where the container finds the files that came with a command, if there are any.
    pub files_directory: Option<String>,
}

impl VariableResolver<'_> {
    /// Returns the container's variables: first Muster's own, over those its `envFrom`, and over those its `env`.
    pub fn resolve(&self, container: &Container, budget: &mut ExpansionBudget) -> Result<StringMap, String> {
        let mut variables = self.lease.variables();
        variables.extend(super::peers::gang_variables(self.lease));
        variables.extend(self.files_directory.clone().map(|directory| (FILES_VARIABLE.into(), directory)));
        for source in &container.env_from {
            for reference in data_references(source) {
                let Some(object) = self.lease.data_object(reference)? else { continue };
                for (key, value) in &object.data {
                    let name = format!("{}{key}", source.prefix());
                    check_name(&name)?;
                    let value = budget.spend(as_text(&name, value)?)?;
                    variables.insert(name, value);
                }
            }
        }
        for variable in &container.env {
            check_name(variable.name())?;
            if let Some(value) = self.value_of(variable, container, &variables)? {
                variables.insert(variable.name().to_owned(), budget.spend(value)?);
            }
        }
        Ok(variables)
    }

    /// Returns `None` if the variable comes from an optional secret or config map that lacks it.
    fn value_of(
        &self,
        variable: &EnvVar,
        container: &Container,
        earlier: &StringMap,
    ) -> Result<Option<String>, String> {
        let name = variable.name();
        let Some(source) = &variable.value_from else { return Ok(Some(expand_references(variable.value(), earlier))) };
        let stored_value = |reference: DataObjectName, key: &str| {
            self.lease.data_value(reference, key)?.map(|value| as_text(name, value)).transpose()
        };
        if let Some(selector) = &source.secret_key_ref {
            let secret = DataObjectName::secret(&selector.local_object_reference, selector.optional());
            return stored_value(secret, selector.key());
        }
        if let Some(selector) = &source.config_map_key_ref {
            let config_map = DataObjectName::config_map(&selector.local_object_reference, selector.optional());
            return stored_value(config_map, selector.key());
        }
        let value = match &source.resource_field_ref {
            Some(selector) => self.resource_field(selector, container),
            None => source.field_ref.as_ref().and_then(|selector| self.pod_field(selector.field_path())),
        };
        value.map(Some).ok_or_else(|| format!("the valueFrom of variable {name} needs Kubernetes"))
    }

    /// Returns the value of a `fieldRef`, or `None` for a field that only Kubernetes knows.
    fn pod_field(&self, path: &str) -> Option<String> {
        let lease = self.lease;
        let key_in = |prefix| path.strip_prefix(prefix)?.strip_suffix("']");
        if let Some(key) = key_in("metadata.labels['") {
            return Some(lease.labels().remove(key).unwrap_or_default());
        }
        if let Some(key) = key_in("metadata.annotations['") {
            return Some(lease.annotations().remove(key).unwrap_or_default());
        }
        Some(match path {
            "metadata.name" => lease.pod_name(),
            "metadata.namespace" => lease.job().namespace.clone(),
            "metadata.uid" => lease.run.text(),
            "spec.nodeName" => lease.node.clone(),
            "spec.serviceAccountName" => match self.pod.service_account_name() {
                "" => "default".into(),
                name => name.into(),
            },
            "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => self.address.into(),
            _ => return None,
        })
    }

    /// Returns the value of a `resourceFieldRef`: a request or a limit, in units of the divisor and rounded up.
    fn resource_field(&self, selector: &ResourceFieldSelector, default_container: &Container) -> Option<String> {
        let mut containers = self.pod.containers.iter().chain(&self.pod.init_containers);
        let container = match selector.container_name() {
            "" => default_container,
            name => containers.find(|container| container.name() == name)?,
        };
        let thousandths = |text: &str| quantity::parse_request(text).ok();
        let amount = match selector.resource().split_once('.')? {
            ("limits", resource) => limits::on_resource(&limits::of_container(container, self.pod), resource)
                .unwrap_or(resources::amount(self.capacity, resource)),
            ("requests", resource) => {
                let request = container.resources.as_ref().and_then(|stated| stated.requests.get(resource));
                request.map_or(Some(0), |request| thousandths(request.string()))?
            }
            _ => return None,
        };
        let divisor = selector.divisor.as_ref().and_then(|divisor| thousandths(divisor.string()));
        let divisor = divisor.filter(|&divisor| divisor > 0).unwrap_or(UNIT);
        Some((amount as u64).div_ceil(divisor as u64).to_string())
    }
}

/// Returns the secret and the config map that one entry of `envFrom` names.
fn data_references(source: &EnvFromSource) -> impl Iterator<Item = DataObjectName<'_>> {
    let secret =
        source.secret_ref.iter().map(|from| DataObjectName::secret(&from.local_object_reference, from.optional()));
    let config_map = source
        .config_map_ref
        .iter()
        .map(|from| DataObjectName::config_map(&from.local_object_reference, from.optional()));
    secret.chain(config_map)
}

fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.contains(['=', '\n']) {
        // What follows an equals sign may be a secret value that was written in the wrong place.
        let shown = name.split_inclusive('=').next().unwrap_or_default();
        return Err(format!("{shown:?} cannot be the name of a variable"));
    }
    Ok(())
}

fn as_text(name: &str, value: &[u8]) -> Result<String, String> {
    match str::from_utf8(value) {
        Ok(text) if !text.contains('\0') => Ok(text.into()),
        _ => Err(format!("the value of variable {name} is not text; mount it as a file")),
    }
}

/// Counts the memory that the variables and arguments of all of a pod's containers take, and limits it.
#[derive(Default)]
pub struct ExpansionBudget {
    spent_bytes: usize,
}

impl ExpansionBudget {
    /// Counts `text` and hands it back, unless the pod has grown too large.
    pub fn spend(&mut self, text: String) -> Result<String, String> {
        self.spent_bytes += text.len();
        if self.spent_bytes > MAX_POD_BYTES {
            return Err(format!("the pod's variables and arguments expand to more than {} MiB", MAX_POD_BYTES >> 20));
        }
        Ok(text)
    }
}

/// Replaces `$(NAME)` with the variable's value, and `$$` with `$`. A reference to an unknown variable stays as it is.
pub fn expand_references(text: &str, variables: &StringMap) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    // No reference can start after the last `)`. Searching that tail for one at every `$(` would take quadratic time.
    let tail_bytes = text.len() - text.rfind(')').unwrap_or(0);
    while expanded.len() <= MAX_EXPANDED_BYTES
        && let Some((before, after_dollar)) = rest.split_once('$')
    {
        expanded.push_str(before);
        let after_bracket = after_dollar.strip_prefix('(').filter(|inside| inside.len() >= tail_bytes);
        if let Some((name, after_reference)) = after_bracket.and_then(|inside| inside.split_once(')')) {
            match variables.get(name) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = after_reference;
        } else {
            expanded.push('$');
            rest = after_dollar.strip_prefix('$').unwrap_or(after_dollar);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use muster_model::RunId;

    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let variables = StringMap::from([("A".into(), "$(B)".into()), ("B".into(), "b".into())]);
        for (text, expanded) in [
            ("$(B)-$(A)", "b-$(B)"),
            ("$$(B) $$$(B)", "$(B) $b"),
            ("$(date) $B $ $(B", "$(date) $B $ $(B"),
            ("$(echo $$)", "$(echo $$)"),
            ("$(B)$()$($$", "b$()$($"),
        ] {
            assert_eq!(expand_references(text, &variables), expanded);
        }
    }

    #[test]
    fn references_cannot_fill_the_memory() {
        let variable =
            |name: String, value: String| EnvVar { name: Some(name), value: Some(value), ..Default::default() };
        let mut env = vec![variable("A".into(), "a".repeat(MAX_EXPANDED_BYTES))];
        env.extend((0..1000).map(|index| variable(format!("B{index}"), "$(A)".into())));
        let lease = Lease { run: RunId(1), node: String::new(), device: 0, spec: Default::default() };
        let pod = PodSpec::default();
        let container = Container { env, ..Default::default() };
        let resolver = VariableResolver {
            lease: &lease,
            pod: &pod,
            address: "",
            capacity: &Amounts::new(),
            files_directory: None,
        };
        assert!(resolver.resolve(&container, &mut ExpansionBudget::default()).is_err());
    }
}
