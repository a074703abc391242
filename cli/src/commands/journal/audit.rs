//! `muster audit`, which prints the report of `muster_audit` and turns its result into an exit status.
//!
//! Each record of the journal is hashed onto the hash before it. An *anchor* is a position with the hash there, and the
//! *head* is the anchor of the last record. A *round* is one pass of the scheduler, whose decisions are one record.

use std::fmt;

use anyhow::{Result, bail};
use muster_audit::{
    Anchor, AuditReport, AuditRequest, AuditResult, HeadRequest, SkipReason, SkippedRounds, audit_with, format_anchor,
};
use muster_client::printable;
use muster_ingester::chain::to_hex;
use muster_log::AccessMode;
use muster_scheduler::POLICY_VERSION;
use serde_json::{Value as Json, json};

use super::audit_statements::{EarlierAudits, StatementArgs};
use crate::args::{CheckpointArgs, PeriodArgs, StorageArgs, read_heads, read_public_keys};
use crate::output::{Printer, ProgressDisplay, print_note};

/// Check that the journal is unaltered, and that every decision in it follows from the policy.
///
/// The audit checks the hash chain and the invariants, and makes every decision again: scheduling rounds, retries,
/// expiries, pruning and the steps of workloads. It trusts no checkpoint. With --checkpoints it verifies them, and
/// audits the spans between them side by side. With --statement it checks only what is new since the last audit. It
/// needs only to read the log, and works beside a running server.
///
/// The verdict is "incomplete", with exit status 3, if nothing was wrong but this release could not make some
/// decisions.
#[derive(clap::Args)]
pub struct AuditArgs {
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    statements: StatementArgs,
    /// The cell's public key, as `muster status` shows it, or a file with it. The flag may be repeated.
    ///
    /// The audit then checks the cell's signed heads, and so finds a journal that was rewritten, cut short or replaced.
    #[arg(long = "key", value_name = "PUBLIC")]
    keys: Vec<String>,
    /// Where the cell keeps its signed heads: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// The default is the folder `heads` in --data.
    #[arg(long, requires = "keys", value_name = "DIR|URL")]
    heads: Option<String>,
    /// The head that an earlier audit printed, which the journal must still have.
    ///
    /// This catches a journal that was cut short or wholly rewritten.
    #[arg(long = "expect", value_parser = parse_anchor, value_name = "POSITION:HASH")]
    anchors: Vec<Anchor>,
    /// Exit with 1, and not 3, if the verdict is "incomplete".
    #[arg(long)]
    strict: bool,
}

impl AuditArgs {
    pub async fn run(self, printer: Printer) -> Result<()> {
        let keys = read_public_keys(&self.keys)?;
        // The heads are read first, so that a running server's newest one does not lie beyond the log that is opened.
        let stored =
            if keys.is_empty() { None } else { Some(read_heads(self.heads.as_deref(), &self.storage.data).await?) };
        let log = self.storage.open_log(AccessMode::Read)?;
        let checkpoints = self.checkpoints.open()?;
        let EarlierAudits { statements, is_whole, output } = self.statements.open()?;
        let request = AuditRequest {
            period: self.period.to_period(),
            anchors: &self.anchors,
            checkpoints: checkpoints.as_ref(),
            statements: &statements,
            is_whole,
            heads: stored.as_ref().map(|stored| HeadRequest { keys: &keys, stored }),
            state_folder: output.as_ref().map(|output| &*output.state_folder),
        };
        let mut progress = ProgressDisplay::new("records audited");
        let report = audit_with(&*log, &request, |done, total| progress.set(done, total))?;
        drop(progress);

        let mut summary = summarise(&report)?;
        if checkpoints.is_some() {
            summary["checkpointsVerified"] = report.checkpoints_verified.into();
        }
        if !report.checkpoints_passed_over.is_empty() {
            summary["checkpointsPassedOver"] = json!(report.checkpoints_passed_over);
        }
        let written = output.as_ref().map_or(Ok(None), |output| output.write(&report, log.base()));
        if let (Some(output), Ok(Some(path))) = (&output, &written) {
            summary["statement"] = path.display().to_string().into();
            summary["auditor"] = output.public_key().to_string().into();
        }
        if !printer.is_json()
            && let Some(fields) = summary.as_object_mut()
        {
            // The notes below say the same in sentences.
            fields.shift_remove("notDecidedAgain");
        }
        // A closed standard output or a full disk must not hide a failed audit, so their errors come last.
        let printed = printer.fields(&summary);
        print_gaps(&report);
        if let Some(difference) = &report.difference {
            bail!("{difference}");
        }
        let (head_position, _) = report.head;
        if written?.is_none() && report.sealed_through < head_position && report.heads.is_none() {
            print_note(format_args!(
                "No later record seals what follows position {}. \
                 Keep the head elsewhere, and give it to the next audit with --expect.",
                report.sealed_through
            ));
        }
        match report.result() {
            AuditResult::Incomplete if self.strict => bail!("{IncompleteAudit}"),
            AuditResult::Incomplete => Err(IncompleteAudit.into()),
            _ => printed,
        }
    }
}

/// The error for an audit that found nothing wrong, but could not make every decision again.
#[derive(Debug)]
pub struct IncompleteAudit;

impl IncompleteAudit {
    pub const EXIT_STATUS: u8 = 3;
}

impl fmt::Display for IncompleteAudit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the audit is incomplete, since it could not check everything")
    }
}

impl std::error::Error for IncompleteAudit {}

fn parse_anchor(text: &str) -> Result<Anchor, &'static str> {
    let anchor = muster_audit::parse_anchor(text);
    anchor.ok_or("expected a position, a colon and 64 hexadecimal digits, as an audit prints its head")
}

/// Returns the fields that the command prints.
fn summarise(report: &AuditReport) -> Result<Json> {
    let (head_position, _) = report.head;
    // A failed audit stops at the first difference, so its last hash is not one to keep for the next audit.
    let head_key = if report.difference.is_none() { "head" } else { "reached" };
    let mut summary = json!({
        "verdict": report.result().name(),
        "passed": report.result() == AuditResult::Passed,
        "since": report.span.start(),
        "until": report.span.end(),
        head_key: format_anchor(report.head),
        "time": jiff::Timestamp::from_millisecond(report.time.0)?.to_string(),
        "sealedThrough": report.sealed_through,
        "unsealedRecords": head_position - report.sealed_through,
        "roundsDecidedAgain": report.rounds_decided,
        "otherDecisionsMadeAgain": report.others_decided,
        "roundsNotDecidedAgain": report.skipped_rounds.iter().map(|skipped| skipped.rounds).sum::<u64>(),
        "notDecidedAgain": report.skipped_rounds.iter().map(skipped_rounds_json).collect::<Vec<_>>(),
    });
    if let Some(heads) = report.heads.as_ref().filter(|heads| heads.heads_checked > 0) {
        summary["signedThrough"] = heads.signed_through.into();
        summary["signedUntil"] = heads.signed_until.to_exact_text().into();
        summary["unsignedRecords"] = head_position.saturating_sub(heads.signed_through).into();
        summary["headsChecked"] = heads.heads_checked.into();
    }
    if report.checked_since > *report.span.start() {
        summary["checkedSince"] = report.checked_since.into();
        summary["readSince"] = report.folded_since.into();
    }
    for (field, count) in [("decidedByEarlierAudits", report.decided_earlier), ("takenOnTrust", report.taken_on_trust)]
    {
        if count > 0 {
            summary[field] = count.into();
        }
    }
    if let Some((base, digest)) = report.beginning {
        summary["beginsAfter"] = json!({"anchor": format_anchor(base), "digest": to_hex(&digest)});
    }
    if let Some(difference) = &report.difference {
        summary["difference"] = json!({
            "check": format!("{:?}", difference.check).to_lowercase(),
            "first": difference.first,
            "last": difference.last,
            "job": difference.job.map(|job| job.text()),
            "field": difference.field,
            "cause": difference.cause,
        });
    }
    Ok(summary)
}

fn skipped_rounds_json(skipped: &SkippedRounds) -> Json {
    json!({
        "first": skipped.first,
        "last": skipped.last,
        "rounds": skipped.rounds,
        "otherDecisions": skipped.other_decisions,
        "cause": skipped.reason.name(),
        "policyVersion": skipped.policy_version,
        "release": skipped.release,
    })
}

/// Says what the audit could not check.
fn print_gaps(report: &AuditReport) {
    if let Some(heads) = report.heads.as_ref().filter(|heads| heads.fault.is_none()) {
        heads.doubts.iter().for_each(|doubt| print_note(printable(doubt)));
        if heads.signed_through < report.head.0 {
            print_note(format_args!(
                "No signed head covers what follows position {}. A server signs at intervals, and at a clean stop.",
                heads.signed_through
            ));
        }
    }
    for skipped in &report.skipped_rounds {
        print_note(describe_skipped_rounds(skipped));
    }
    if report.taken_on_trust > 0 {
        print_note(format_args!(
            "Of the retries, expiries, prunings and workloads' steps of Muster 0.1.0, {} were taken on trust. That \
             release did not record what it decided them on.",
            report.taken_on_trust
        ));
    }
}

/// Says which decisions were not made again, and which release can do that.
fn describe_skipped_rounds(skipped: &SkippedRounds) -> String {
    let SkippedRounds { first, last, rounds, other_decisions, policy_version, .. } = skipped;
    let which = match (rounds, other_decisions) {
        (1, 0) => format!("The round at record {first} was"),
        (0, 1) => format!("The decision at record {first} was"),
        (_, 0) => format!("{rounds} rounds, from record {first} to {last}, were"),
        _ => format!("{} decisions, from record {first} to {last}, were", rounds + other_decisions),
    };
    let release = skipped.release.as_ref().map_or("A release".into(), |name| format!("Muster {}", printable(name)));
    let remedy = match skipped.reason {
        SkipReason::OtherPolicy => format!(
            "This release has policy version {POLICY_VERSION}. \
             {release} with policy version {policy_version} can decide that span again"
        ),
        SkipReason::Archived => format!(
            "The state that was read lies before this journal's beginning. {release} with policy version \
             {policy_version} can decide that span again on the journal that this one was made from"
        ),
    };
    format!("{which} checked for the invariants only. {remedy}.")
}
