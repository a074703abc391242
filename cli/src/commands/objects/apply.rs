//! `muster apply`, which sends manifests to the server one by one.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use muster_client::printable;
use muster_workloads::manifest::QUEUE_LABEL;
use serde_json::{Value as Json, json};

use super::manifests::{KindedManifest, read_manifests};
use crate::args::ConnectionArgs;
use crate::output::{Printer, ignore_closed_stdout, print_note};

/// Create or change workloads and quotas from Kubernetes manifests.
///
/// The server checks every manifest before it stores any.
#[derive(clap::Args)]
pub struct ApplyArgs {
    /// Files of YAML or JSON manifests, or directories of such files.
    #[arg(short, long = "filename", required = true, num_args = 1.., value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace for manifests that have none, if it is not "default".
    #[arg(short, long)]
    namespace: Option<String>,
    /// Put the workloads in this queue, and not in the one that their manifests name or imply.
    #[arg(long)]
    queue: Option<String>,
    /// Have the server check the manifests, and store nothing.
    #[arg(long)]
    dry_run: bool,
}

impl ApplyArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let mut manifests = read_manifests(&self.files, self.namespace.as_deref())?;
        // A workload is bound to its queue when it is made, so any LocalQueue must be there before it.
        manifests.sort_by_key(|found| found.manifest.kind.is_workload());
        if let Some(queue) = &self.queue {
            for found in manifests.iter_mut().filter(|found| found.manifest.kind.is_workload()) {
                set_queue_label(&mut found.manifest.document, queue);
            }
        }
        // With a dry run first, the files are applied whole or not at all, unless the server goes away in between.
        if manifests.len() > 1 && !self.dry_run {
            for found in &manifests {
                let checked = client.apply_object(found.manifest.document.to_string(), true).await;
                checked.map_err(|error| anyhow!(found.locate(error)))?;
            }
        }
        for found in manifests {
            let applied = client.apply_object(found.manifest.document.to_string(), self.dry_run).await;
            let applied = applied.map_err(|error| anyhow!(found.locate(error)))?;
            let stored = KindedManifest { kind: found.manifest.kind, document: serde_json::from_str(&applied.json)? };
            let name = format!("{}/{}", stored.kind.qualified_name(), stored.metadata("name"));
            for warning in &applied.warnings {
                print_note(printable(&format!("warning: {}", found.locate(format_args!("{name}: {warning}")))));
            }
            let outcome = applied.outcome().as_str_name().to_lowercase();
            let text = format!("{name} {outcome}{}", if self.dry_run { " (dry run)" } else { "" });
            ignore_closed_stdout(printer.result(text, json!({"outcome": outcome, "object": stored.document})))?;
        }
        Ok(())
    }
}

/// Labels that are not a map are left as they are, for the server to refuse.
fn set_queue_label(document: &mut Json, queue: &str) {
    let labels = &mut document["metadata"]["labels"];
    if labels.is_null() || labels.is_object() {
        labels[QUEUE_LABEL] = queue.into();
    }
}
