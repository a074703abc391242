//! `muster delete`, which deletes objects by name, by label or by their manifests.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use muster_client::Client;
use muster_client::v1::ObjectKey;
use muster_workloads::ObjectKind;
use serde_json::json;
use tonic::Code;

use super::manifests::{DEFAULT_NAMESPACE, KindedManifest, read_manifests};
use super::selection::{ObjectPattern, ObjectSelectionArgs};
use crate::args::ConnectionArgs;
use crate::output::{Printer, ignore_closed_stdout};

/// Delete workloads or other objects.
///
/// Deleting a workload cancels its jobs.
#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    selection: ObjectSelectionArgs,
    /// Delete the objects that the manifests in these files or directories name.
    #[arg(short, long = "filename", num_args = 1.., value_name = "FILE")]
    #[arg(conflicts_with_all = ["words", "selector", "all"])]
    files: Vec<PathBuf>,
    /// Delete every object of the kind.
    #[arg(long)]
    all: bool,
    /// Succeed although some of the objects do not exist.
    #[arg(long)]
    ignore_not_found: bool,
}

impl DeleteArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let objects = self.objects_to_delete(&client).await?;
        ensure!(
            objects.iter().all(|(_, key)| !key.name.is_empty()),
            "say which to delete: by name, with -l, or with --all"
        );
        // A missing object does not keep the others from being deleted.
        let mut missing = Vec::new();
        for (kind, key) in objects {
            match client.delete_object(key.clone()).await {
                Ok(_) => {
                    let text = format_args!("{}/{} deleted", kind.qualified_name(), key.name);
                    let json =
                        json!({"outcome": "deleted", "kind": kind.name, "namespace": key.namespace, "name": key.name});
                    ignore_closed_stdout(printer.result(text, json))?;
                }
                Err(error) if error.code() == Some(Code::NotFound) => missing.push(error.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        // An object that was listed may have gone with its owner since.
        ensure!(missing.is_empty() || self.ignore_not_found || self.is_by_listing(), "{}", missing.join("; "));
        Ok(())
    }

    fn is_by_listing(&self) -> bool {
        self.all || self.selection.selector.is_some()
    }

    /// Returns each object's kind and key. The key has an empty name if the user named nothing but a kind.
    async fn objects_to_delete(&self, client: &Client) -> Result<Vec<(&'static ObjectKind, ObjectKey)>> {
        let namespace = self.selection.namespace.as_deref();
        let identify = |object: &KindedManifest| {
            (object.kind, object.kind.key(object.metadata("namespace"), object.metadata("name")).into())
        };
        if !self.files.is_empty() {
            return Ok(read_manifests(&self.files, namespace)?.iter().map(|found| identify(&found.manifest)).collect());
        }
        if self.is_by_listing() {
            return Ok(self.selection.fetch(client).await?.iter().map(identify).collect());
        }
        let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
        let by_name = |ObjectPattern { kind, name }| (kind, kind.key(namespace, name.unwrap_or("")).into());
        Ok(self.selection.patterns()?.into_iter().map(by_name).collect())
    }
}
