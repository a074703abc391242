//! The kinds of object that Muster serves.

use muster_model::{Invalid, excerpt};

#[derive(Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    /// Empty for Kubernetes' core group.
    pub group: &'static str,
    pub version: &'static str,
    /// The plural, in lower case.
    pub resource: &'static str,
    pub short_names: &'static [&'static str],
    pub family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Job,
    Deployment,
    Pod,
    PodGroup,
    Training(Framework),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framework {
    TensorFlow,
    PyTorch,
    XGBoost,
    MxNet,
    Paddle,
    Mpi,
}

const fn training(name: &'static str, resource: &'static str, framework: Framework) -> Kind {
    Kind { name, group: "kubeflow.org", version: "v1", resource, short_names: &[], family: Family::Training(framework) }
}

pub const POD_GROUPS: &str = "podgroups";

pub static KINDS: [Kind; 10] = [
    Kind { name: "Pod", group: "", version: "v1", resource: "pods", short_names: &["po"], family: Family::Pod },
    Kind { name: "Job", group: "batch", version: "v1", resource: "jobs", short_names: &[], family: Family::Job },
    Kind {
        name: "Deployment",
        group: "apps",
        version: "v1",
        resource: "deployments",
        short_names: &["deploy"],
        family: Family::Deployment,
    },
    Kind {
        name: "PodGroup",
        group: "scheduling.godel.kubewharf.io",
        version: "v1alpha1",
        resource: POD_GROUPS,
        short_names: &["pg", "pgs"],
        family: Family::PodGroup,
    },
    training("TFJob", "tfjobs", Framework::TensorFlow),
    training("PyTorchJob", "pytorchjobs", Framework::PyTorch),
    training("XGBoostJob", "xgboostjobs", Framework::XGBoost),
    training("MXJob", "mxjobs", Framework::MxNet),
    training("PaddleJob", "paddlejobs", Framework::Paddle),
    training("MPIJob", "mpijobs", Framework::Mpi),
];

impl Kind {
    pub fn of_resource(resource: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.resource == resource)
    }

    /// As people type it: singular, plural or short, in any case, with or without its group.
    pub fn called(word: &str) -> Result<&'static Self, Invalid> {
        let (lower, names) = (word.to_lowercase(), || KINDS.iter().map(|kind| kind.resource).collect::<Vec<_>>());
        let (name, group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let is_called = |kind: &&Kind| {
            (kind.resource == name || kind.name.eq_ignore_ascii_case(name) || kind.short_names.contains(&name))
                && group.is_none_or(|group| group == kind.group)
        };
        let unknown = || Invalid(format!("there is no kind {:?}; the kinds are {}", excerpt(word), names().join(", ")));
        KINDS.iter().find(is_called).ok_or_else(unknown)
    }

    /// The one that a manifest names.
    pub fn of_document(document: &serde_json::Value) -> Result<&'static Self, Invalid> {
        let [api_version, name] = ["apiVersion", "kind"]
            .map(|key| document[key].as_str().ok_or_else(|| Invalid(format!("the manifest has no {key}"))));
        let (api_version, name) = (api_version?, name?);
        match KINDS.iter().find(|kind| kind.name == name) {
            Some(kind) if kind.api_version() == api_version => Ok(kind),
            Some(kind) => Err(Invalid(format!(
                "{name} of {:?} is not supported; Muster takes that of {}",
                excerpt(api_version),
                kind.api_version()
            ))),
            None => {
                let known: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
                Err(Invalid(format!(
                    "the kind {:?} is not supported; Muster takes {}",
                    excerpt(name),
                    known.join(", ")
                )))
            }
        }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// `jobs.batch`, as Kubernetes' errors name it.
    pub fn qualified_resource(&self) -> String {
        self.with_group(self.resource)
    }

    /// `job.batch`, as kubectl names it.
    pub fn qualified_name(&self) -> String {
        self.with_group(&self.name.to_lowercase())
    }

    fn with_group(&self, word: &str) -> String {
        if self.group.is_empty() { word.into() } else { format!("{word}.{}", self.group) }
    }
}
