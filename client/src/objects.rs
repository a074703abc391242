use muster_proto::v1::objects_client::ObjectsClient;
use muster_proto::v1::{AppliedObject, ApplyObjectRequest, ListObjectsRequest, ListObjectsResponse, ObjectKey};

use crate::connection::call;
use crate::{Client, Error};

/// Workloads, as JSON in Kubernetes' form. A key's resource may be any name that `muster get` takes.
impl Client {
    /// It is not sent again after a failure, since a manifest with `generateName` makes a new object each time.
    pub async fn apply_object(&self, json: impl Into<String>, dry_run: bool) -> Result<AppliedObject, Error> {
        call!(self, once, ObjectsClient::apply_object, ApplyObjectRequest { json: json.into(), dry_run })
    }

    pub async fn object(&self, key: ObjectKey) -> Result<String, Error> {
        call!(self, ObjectsClient::get_object, key).map(|object| object.json)
    }

    /// One page.
    pub async fn list_objects(&self, request: ListObjectsRequest) -> Result<ListObjectsResponse, Error> {
        call!(self, ObjectsClient::list_objects, request)
    }

    pub async fn delete_object(&self, key: ObjectKey) -> Result<(), Error> {
        call!(self, once, ObjectsClient::delete_object, key)
    }
}
