//! A builder for the common kind of job, which has one container.

use muster_proto::api::JobSubmitRequestItem;
use muster_proto::core::{Container, EnvVar, PodSpec};

/// A job of one container, to pass to [`Client::submit`](crate::Client::submit).
///
/// Start with [`Job::command`], and chain the other methods. For anything that they do not cover, change the pod with
/// [`Job::pod`], or submit a [`JobSubmitRequestItem`] of your own.
#[derive(Clone, Debug)]
pub struct Job {
    item: JobSubmitRequestItem,
    pod: PodSpec,
    container: Container,
}

impl Job {
    /// Starts a job that runs a program with its arguments. No shell is involved. The container is named `main`.
    pub fn command(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let command = words.into_iter().map(Into::into).collect();
        let container = Container { name: Some("main".into()), command, ..Default::default() };
        Self { item: JobSubmitRequestItem::default(), pod: PodSpec::default(), container }
    }

    /// Sets the container's image. A local executor without a container runtime ignores it.
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.container.image = Some(image.into());
        self
    }

    /// Sets both the request and the limit of a resource, such as `cpu`, `memory` or `nvidia.com/gpu`, to a Kubernetes
    /// quantity, such as `500m` or `4Gi`.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        let resources = self.container.resources.get_or_insert_default();
        resources.requests.insert(name.into(), quantity.into());
        resources.limits.insert(name.into(), quantity.into());
        self
    }

    /// Adds an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.container.env.push(EnvVar { name: Some(name.into()), value: Some(value.into()), value_from: None });
        self
    }

    /// Sets the Kubernetes namespace to run in. Muster has a default, and Armada requires this.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.item.namespace = namespace.into();
        self
    }

    /// Sets the directory in which the command starts.
    pub fn working_directory(mut self, directory: impl Into<String>) -> Self {
        self.container.working_dir = Some(directory.into());
        self
    }

    /// Sets the job's place among the jobs of its own queue. A lower number goes first.
    pub fn priority(mut self, priority: impl Into<i64>) -> Self {
        self.item.priority = priority.into() as f64;
        self
    }

    /// Names one of the server's priority classes, which decide whether the job may preempt others or be preempted.
    pub fn priority_class(mut self, name: impl Into<String>) -> Self {
        self.pod.priority_class_name = Some(name.into());
        self
    }

    /// Adds an annotation. Gangs, arrays, dependencies and other scheduling options are set in this way.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.item.annotations.insert(key.into(), value.into());
        self
    }

    /// Gives the job an id of the submitter's choosing, which makes its submission safe to repeat. A queue takes only
    /// one job with this id, and a repeat gets the job id of the first.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.item.client_id = id.into();
        self
    }

    /// Changes the rest of the pod. The job's own container is not in the pod yet, and will go before any that this
    /// adds.
    pub fn pod(mut self, change: impl FnOnce(&mut PodSpec)) -> Self {
        change(&mut self.pod);
        self
    }
}

impl From<Job> for JobSubmitRequestItem {
    fn from(Job { item, mut pod, container }: Job) -> Self {
        pod.containers.insert(0, container);
        Self { pod_spec: Some((&pod).into()), ..item }
    }
}
