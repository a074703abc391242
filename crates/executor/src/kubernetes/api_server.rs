//! Calls to the Kubernetes API server, with a limit on how many are in flight and on how long each may take.
//!
//! The `kube` client repeats a call that is throttled, for as long as it is told to wait. The call keeps its permit
//! meanwhile, so all other calls back off with it.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::iter::successors;
use std::time::Duration;

use http::HeaderValue;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Error, Resource, ResourceExt};
use muster_model::RunId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::lease::RUN_ID_LABEL;

const MAX_CALLS_IN_FLIGHT: usize = 16;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The first pause before a failed call is repeated. Later pauses double.
pub const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(50);

const BAD_REQUEST: u16 = 400;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const TOO_LARGE: u16 = 413;
const UNPROCESSABLE: u16 = 422;

/// With these words, Kubernetes' admission refuses an object for the present state of the cluster. It gives the same
/// code as for an object that it would never take.
const OBSTACLE_PHRASES: [&str; 6] = [
    "exceeded quota",
    "insufficient quota",
    "status unknown for quota",
    "no PriorityClass with name",
    "because it is being terminated",
    // This is said of a namespace, a service account or a RuntimeClass.
    "\" not found",
];

/// Any kind of Kubernetes object that lives in a namespace.
pub trait NamespacedObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> NamespacedObject for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

/// Why an object could not be created, in words for the job's owner.
pub enum CreateError {
    /// The same call would be refused again.
    Refused(String),
    /// The same call may succeed later.
    Transient(String),
    /// The cluster lacks something that the object needs, or its quota is full, until somebody sees to that.
    Obstructed(String),
}

impl CreateError {
    fn refused(cause: impl Display) -> Self {
        Self::Refused(cause.to_string())
    }
}

impl From<Error> for CreateError {
    fn from(error: Error) -> Self {
        let cause = describe_error(&error);
        if has_code(&error, &[FORBIDDEN, NOT_FOUND]) && OBSTACLE_PHRASES.iter().any(|phrase| cause.contains(phrase)) {
            Self::Obstructed(cause)
        } else if has_code(&error, &[BAD_REQUEST, FORBIDDEN, NOT_FOUND, TOO_LARGE, UNPROCESSABLE]) {
            Self::Refused(cause)
        } else {
            Self::Transient(cause)
        }
    }
}

/// A user in whose name a call is made, so that Kubernetes checks that user's permissions.
#[derive(Clone, Copy)]
pub struct Impersonation<'a> {
    pub user: &'a str,
    pub groups: &'a [String],
}

/// The connection to the cluster.
pub struct ApiServer {
    client: Client,
    permits: Semaphore,
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        Self { client, permits: Semaphore::new(MAX_CALLS_IN_FLIGHT) }
    }

    /// Awaits a call when its turn has come, and fails it if it takes too long. The other async methods use this.
    pub async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _permit = self.permits.acquire().await;
        timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|elapsed| Err(Error::Service(elapsed.into())))
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Returns the API for all objects of kind `K` in the cluster.
    pub fn cluster_wide<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    /// Returns the API for the objects of kind `K` that are in the same namespace as `neighbour`.
    pub fn in_namespace_of<K: NamespacedObject>(&self, neighbour: &impl Resource) -> Api<K> {
        Api::namespaced(self.client(), neighbour.meta().namespace.as_deref().unwrap_or_default())
    }

    /// Returns the object that has this one's name now, if any has.
    pub async fn fetch<K: NamespacedObject>(&self, object: &K) -> Result<Option<K>, Error> {
        self.call(self.in_namespace_of::<K>(object).get_opt(&object.name_any())).await
    }

    /// Lists the run's objects of kind `K`, which are in the namespace of its `pod`.
    pub async fn list_of_run<K: NamespacedObject>(&self, run: RunId, pod: &impl Resource) -> Result<Vec<K>, Error> {
        let selector = ListParams::default().labels(&format!("{RUN_ID_LABEL}={run}"));
        Ok(self.call(self.in_namespace_of::<K>(pod).list(&selector)).await?.items)
    }

    /// Like [`Self::list_of_run`], but a kind that this executor may not list counts as empty. The access rules then
    /// have not let it create any either.
    pub async fn list_of_run_if_allowed<K: NamespacedObject>(
        &self,
        run: RunId,
        pod: &impl Resource,
    ) -> Result<Vec<K>, Error> {
        match self.list_of_run(run, pod).await {
            Err(error) if has_code(&error, &[FORBIDDEN]) => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Creates the object, and returns it as it was stored. Returns `None` if its name is taken.
    pub async fn create<K: NamespacedObject>(
        &self,
        object: &K,
        impersonation: Option<Impersonation<'_>>,
    ) -> Result<Option<K>, CreateError> {
        let body = serde_json::to_vec(object).map_err(CreateError::refused)?;
        let request = collection_of(object).create(&PostParams::default(), body).map_err(CreateError::refused)?;
        self.send(request, impersonation).await
    }

    /// Applies a strategic merge patch to the object of this one's name. Returns `None` if the patch states a uid, and
    /// the object has another.
    pub async fn patch<K: NamespacedObject>(
        &self,
        object: &K,
        patch: Value,
        impersonation: Option<Impersonation<'_>>,
    ) -> Result<Option<K>, CreateError> {
        let request =
            collection_of(object).patch(&object.name_any(), &PatchParams::default(), &Patch::Strategic(patch));
        self.send(request.map_err(CreateError::refused)?, impersonation).await
    }

    /// Sends a request that was built by hand, since `Api` cannot add headers to one call. A conflict gives `None`.
    async fn send<K: NamespacedObject>(
        &self,
        mut request: http::Request<Vec<u8>>,
        impersonation: Option<Impersonation<'_>>,
    ) -> Result<Option<K>, CreateError> {
        if let Some(Impersonation { user, groups }) = impersonation {
            let header_value = |name: &str| HeaderValue::from_bytes(name.as_bytes()).map_err(CreateError::refused);
            request.headers_mut().append("Impersonate-User", header_value(user)?);
            for group in groups {
                request.headers_mut().append("Impersonate-Group", header_value(group)?);
            }
        }
        match self.call(self.client.request(request)).await {
            Ok(stored) => Ok(Some(stored)),
            Err(error) if has_code(&error, &[CONFLICT]) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes this very object, and never another of the same name. Returns the object if it is still there, as a pod
    /// is during its grace period.
    pub async fn delete<K: NamespacedObject>(&self, object: &K) -> Result<Option<K>, Error> {
        self.delete_with_grace_period(object, None).await
    }

    /// Like [`Self::delete`], without any grace period.
    pub async fn force_delete<K: NamespacedObject>(&self, object: &K) -> Result<Option<K>, Error> {
        self.delete_with_grace_period(object, Some(0)).await
    }

    async fn delete_with_grace_period<K: NamespacedObject>(
        &self,
        object: &K,
        grace_period_seconds: Option<u32>,
    ) -> Result<Option<K>, Error> {
        let preconditions = Some(Preconditions { uid: object.uid(), resource_version: None });
        let options = DeleteParams { preconditions, grace_period_seconds, ..Default::default() };
        match self.call(self.in_namespace_of::<K>(object).delete(&object.name_any(), &options)).await {
            Ok(object_or_status) => Ok(object_or_status.left()),
            Err(error) if has_code(&error, &[NOT_FOUND, CONFLICT]) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sets an annotation on this very object. It is no error if the object is gone, since its watch will show that.
    pub async fn annotate<K: NamespacedObject>(&self, object: &K, name: &str, value: &str) -> Result<(), Error> {
        let patch = Patch::Merge(json!({"metadata": {"uid": object.uid(), "annotations": {name: value}}}));
        let api = self.in_namespace_of::<K>(object);
        match self.call(api.patch(&object.name_any(), &PatchParams::default(), &patch)).await {
            Err(error) if !has_code(&error, &[NOT_FOUND, CONFLICT, UNPROCESSABLE]) => Err(error),
            _ => Ok(()),
        }
    }
}

fn collection_of<K: NamespacedObject>(object: &K) -> Request {
    Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}

/// Returns the API server's own message, or else the root cause of the error.
pub fn describe_error(error: &Error) -> String {
    if let Error::Api(status) = error {
        return status.message.clone();
    }
    let causes = successors(Some(error as &dyn StdError), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

fn has_code(error: &Error, http_codes: &[u16]) -> bool {
    matches!(error, Error::Api(status) if http_codes.contains(&status.code))
}
