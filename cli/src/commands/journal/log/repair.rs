//! `muster log repair`. `muster_replay::repair` plans and makes the repair, and this file says what it would lose.

use std::io;

use anyhow::{Result, bail, ensure};
use muster_log::{AccessMode, Error as LogError, LogLocation};
use muster_replay::repair::{RepairLoss, RepairPlan};
use serde_json::json;

use super::furthest_state::furthest_state;
use crate::args::{CheckpointArgs, StorageArgs};
use crate::commands::operator::JOB_SET_COUNT_COLUMNS;
use crate::output::{Printer, ProgressDisplay, print_note};

/// Say what it would cost to repair a damaged embedded log, or repair it.
///
/// The repaired log ends where the damage begins, unless the archive has the damaged records. If the state or a
/// checkpoint is further on, the log begins with that instead, and only the history before it is given up. Stop the
/// server first.
#[derive(clap::Args)]
pub struct RepairArgs {
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
    /// Make the repair. Without this, the command only says what would be lost.
    #[arg(long)]
    apply: bool,
}

impl RepairArgs {
    pub fn run(self, printer: Printer) -> Result<()> {
        let StorageArgs { data, log, archive, .. } = &self.storage;
        ensure!(*log == LogLocation::Embedded, "only the embedded log is repaired; on Kafka, see `muster log restore`");
        match read_whole_log(&self.storage) {
            Ok(()) => return printer.result("the log has no damage", json!({"damaged": false})),
            Err(LogError::Damaged(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let scratch = tempfile::Builder::new().prefix("checkpoint").tempdir_in(data)?;
        let state = furthest_state(data, &self.checkpoints, None, scratch.path())?;
        let state = state.as_ref().map(|state| &**state.snapshot());
        let mut progress = ProgressDisplay::new("records salvaged");
        let plan = RepairPlan::new(data, archive.as_deref(), state, |done, total| progress.set(done, total))?;
        drop(progress);
        if printer.is_json() {
            print_loss_as_json(&plan.loss, printer)?;
        } else {
            print_loss_as_text(&plan.loss, printer)?;
        }
        if !self.apply {
            bail!("the log is damaged, and nothing has been changed; pass --apply to repair it at this cost");
        }
        let mut progress = ProgressDisplay::new("records copied, and then read back");
        let damaged_log = plan.carry_out(data, |done, total| progress.set(done, total))?;
        drop(progress);
        print_note(format_args!("The log is repaired. The damaged one is in {}.", damaged_log.display()));
        if plan.loss.may_lose_records() {
            print_note("Start the server, and run `muster recovery` to see what is in doubt.");
        }
        Ok(())
    }
}

/// Reads every byte of the log, to find any damage. Opening the log for writing also shows that no server has it.
fn read_whole_log(storage: &StorageArgs) -> Result<(), LogError> {
    let log = storage.log.open(&storage.data, AccessMode::Append)?;
    // What the log has dropped is in the archive, and cannot be mended here.
    let mut position = log.dropped_through()?;
    if position == log.base() {
        io::copy(&mut log.base_checkpoint()?, &mut io::sink()).map_err(|error| LogError::Damaged(error.to_string()))?;
    }
    let mut reader = log.read_after(position)?;
    let mut progress = ProgressDisplay::new("records read");
    let end = log.end()?;
    while position < end {
        position += reader.next_nonempty_batch()?.len() as u64;
        progress.set(position, end);
    }
    Ok(())
}

fn print_loss_as_json(loss: &RepairLoss, printer: Printer) -> Result<()> {
    let job_sets =
        loss.lost_jobs.iter().map(|set| json!({"queue": set.queue, "jobSet": set.job_set, "jobs": set.jobs}));
    printer.line(json!({
        "damaged": true,
        "intactThrough": loss.intact_through,
        "keptThrough": loss.kept_through,
        "lostRecords": loss.lost_records(),
        "laterRecordsMayBeLost": !loss.is_end_certain,
        "unreadableRecords": loss.unreadable_records(),
        "lostJobs": job_sets.collect::<Vec<_>>(),
    }))
}

fn print_loss_as_text(loss: &RepairLoss, printer: Printer) -> Result<()> {
    let RepairLoss { intact_through, records_through, kept_through, end, .. } = loss;
    printer.line(format_args!("The log is intact up to record {intact_through}, and had {end}."))?;
    if records_through > intact_through {
        printer.line(format_args!("With the archive, the journal is whole up to record {records_through}."))?;
    }
    if kept_through > records_through {
        printer.line(format_args!(
            "A repair goes on from the state at record {kept_through}. \
             Audits and histories can then look no further back."
        ))?;
    }
    match loss.lost_records() {
        0 => printer.line("No record that is known to have been acknowledged is lost.")?,
        lost => printer.line(format_args!(
            "Records {} to {end} are lost. Of those {lost}, {} cannot be read, so nobody knows what they held.",
            kept_through + 1,
            loss.unreadable_records()
        ))?,
    }
    if !loss.is_end_certain {
        printer.line("The log's note of its last record is gone, so later ones may be lost too.")?;
    }
    if loss.lost_jobs.is_empty() {
        return Ok(());
    }
    printer.line("The others submitted these jobs, which must be submitted again:")?;
    printer.list(&loss.lost_jobs, JOB_SET_COUNT_COLUMNS)
}
