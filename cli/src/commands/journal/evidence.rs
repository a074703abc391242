//! `muster evidence`, which writes and checks the files of `muster_proof::evidence`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_client::printable;
use muster_log::AccessMode;
use muster_model::Invalid;
use muster_model::job_reference::JobReference;
use muster_proof::TrustedKeys;
use muster_proof::evidence::{VerifiedEvidence, existing_head, find_subject, gather, verify};
use muster_query::past::Viewer;
use serde_json::json;

use super::history::{line_to_json, print_lines};
use crate::args::{ConnectionArgs, PastSourceArgs, read_heads, read_public_keys};
use crate::input::read_file;
use crate::output::Printer;

/// Write or check the evidence for one job, which can be handed on.
#[derive(clap::Subcommand)]
pub enum EvidenceCommand {
    Job(Box<EvidenceJobArgs>),
    Verify(EvidenceVerifyArgs),
}

impl EvidenceCommand {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        match self {
            Self::Job(args) => args.run(connection, printer).await,
            Self::Verify(args) => args.run(printer),
        }
    }
}

/// Write a job's history to a file, with the reason for each decision and Merkle proofs up to a signed head.
///
/// The file shows nothing of other teams, and the job may have been pruned. This asks the server, which signs a head if
/// none covers the job yet. With --data or --log it reads the journal, and takes a head that exists.
#[derive(clap::Args)]
pub struct EvidenceJobArgs {
    /// The job's id, the start of it, or ARRAY:INDEX.
    id: JobReference,
    /// The file to write, or - for standard output.
    file: PathBuf,
    #[command(flatten)]
    source: PastSourceArgs,
    /// With --data or --log, where the cell keeps its signed heads: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// The default is the folder `heads` in --data.
    #[arg(long, value_name = "DIR|URL")]
    heads: Option<String>,
}

impl EvidenceJobArgs {
    async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        // Unlike a history, evidence is better from a server, so a data directory that nobody named comes second.
        let text = if self.source.names_journal() || self.heads.is_some() {
            self.gather_from_journal().await?
        } else {
            match connection.connect().await {
                Ok(client) => client.evidence(&self.id.to_string()).await?.file,
                Err(_) if self.source.reads_journal(connection) => self.gather_from_journal().await?,
                Err(error) => return Err(error),
            }
        };
        if self.file.as_os_str() == "-" {
            return printer.bytes(text.as_bytes());
        }
        let path = self.file.display().to_string();
        fs::write(&self.file, &text).with_context(|| format!("cannot write {path}"))?;
        printer.fields(&json!({"file": path, "bytes": text.len()}))
    }

    async fn gather_from_journal(&self) -> Result<String> {
        let stored = read_heads(self.heads.as_deref(), &self.source.storage.data).await?;
        let log = self.source.storage.open_log(AccessMode::Read)?;
        self.source
            .open_index(&*log, None)?
            .read(|index| {
                let (job, last_record) = find_subject(index, &Viewer::unlimited(), &self.id)?;
                Ok(existing_head(index, &*log, &stored, last_record)
                    .and_then(|signed| gather(index, job, signed, None)))
            })?
            .map_err(Into::into)
    }
}

/// Check an evidence file, with no server and no journal.
///
/// This prints the job's history, and says what the file proves and what it does not. The exit status is 1 if anything
/// in the file does not follow from a head that the key has signed.
#[derive(clap::Args)]
pub struct EvidenceVerifyArgs {
    /// The file, or - for standard input.
    file: PathBuf,
    /// The cell's public key, as `muster status` shows it, or a file with it.
    ///
    /// Get it from the cell's operator, and not from whoever gave you the evidence. It may be given several times.
    #[arg(long = "key", required = true, value_name = "PUBLIC")]
    keys: Vec<String>,
}

impl EvidenceVerifyArgs {
    fn run(self, printer: Printer) -> Result<()> {
        let trusted = TrustedKeys::new(read_public_keys(&self.keys)?);
        let evidence =
            read_file(&self.file, |bytes| verify(bytes, trusted).map_err(|error| Invalid(error.to_string())))?;
        let (proved, not_proved) = explain(&evidence);
        let VerifiedEvidence { job, queue, job_set, history, head, is_sealed } = evidence;
        if printer.is_json() {
            return printer.line(json!({
                "verified": true,
                "job": job.text(),
                "queue": queue,
                "jobSet": job_set,
                "history": history.iter().map(line_to_json).collect::<Vec<_>>(),
                "signedThrough": head.position,
                "signedUntil": head.time.to_exact_text(),
                "complete": is_sealed,
                "proves": proved,
                "doesNotProve": not_proved,
            }));
        }
        printer
            .line(printable(&format!("The evidence for job {job}, in job set {job_set} of queue {queue}, holds.")))?;
        printer.line("")?;
        print_lines(&history, printer)?;
        printer.line(format_args!("\nIt proves:\n- {}", proved.join("\n- ")))?;
        printer.line(format_args!("\nIt does not prove:\n- {}", not_proved.join("\n- ")))
    }
}

/// Returns what the evidence proves, and what it does not.
fn explain(evidence: &VerifiedEvidence) -> (Vec<String>, Vec<String>) {
    let head = &evidence.head;
    let mut proved = vec![format!(
        "The holder of the key has signed a journal up to record {}, of {}, and each of these events is in it.",
        head.position, head.time
    )];
    let mut not_proved = Vec::new();
    if evidence.is_sealed {
        proved.push("The holder of the key has also signed that the job had no other event up to there.".into());
    } else {
        not_proved
            .push("That no event was left out. Only evidence that a server has made and sealed says that.".into());
    }
    if head.origin.base > 0 {
        not_proved.push(format!("What happened up to record {}, after which that journal begins.", head.origin.base));
    }
    not_proved.extend([
        format!("What happened to the job after record {}.", head.position),
        "That the decisions were fair, or that the cell has signed no other journal. `muster audit --key` checks both."
            .into(),
        "What the job ran, or that its executor's reports were true.".into(),
    ]);
    (proved, not_proved)
}
