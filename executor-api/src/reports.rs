//! Turns executors' reports into records. Whether a returned job runs again is decided here, before the log.

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use muster_ingester::{Error, Snapshot};
use muster_model::job::RunEnd;
use muster_model::{RunId, spec};
use muster_proto::v1::{RunDetail, RunReport, RunReports, record::Body, run_report::Kind};
use prost::Message;

use crate::{Hub, split_for_records};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_LABEL_BYTES: usize = 256;
const MAX_DETAIL_BYTES: usize = 256 << 10;

impl Hub {
    /// Appends at once, in the order of the calls. The roster must know the runs: see [`Hub::catch_up`].
    pub(crate) fn report(
        &self,
        executor: &str,
        mut reports: Vec<RunReport>,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        let snapshot = self.journal.snapshot();
        for report in &mut reports {
            shorten(&mut report.pod_uid, MAX_LABEL_BYTES);
            report.detail.iter_mut().for_each(|detail| bound(detail));
            if let (Kind::Returned, Some(run)) = (report.kind(), report.run) {
                let detail = report.detail.get_or_insert_default();
                detail.give_up_reason = reason_to_give_up(&snapshot, run.into(), detail)?.unwrap_or_default();
            }
        }
        let records =
            split_for_records(reports).into_iter().map(|reports| RunReports { executor: executor.into(), reports });
        let writes: Vec<_> = records.map(|reports| self.journal.write(Body::RunReports(reports))).collect();
        Ok(try_join_all(writes).map_ok(drop))
    }
}

fn reason_to_give_up(snapshot: &Snapshot, run: RunId, detail: &RunDetail) -> Result<Option<String>, Error> {
    let Some(listed) = snapshot.job(run.job())? else { return Ok(None) };
    let was_attempted = |end| matches!(end, Some((_, RunEnd::Returned { attempted: true })));
    let attempts =
        listed.job.runs.iter().filter(|run| was_attempted(run.ended)).count() + usize::from(detail.attempted);
    let max_retries = snapshot.config.as_ref().map_or(0, |config| config.max_retries()) as usize;
    let cause = if spec::fails_fast(snapshot.submission(listed.id)?.spec(listed.id)) {
        "The lease was returned, and the job is marked failFast".to_owned()
    } else if attempts > max_retries {
        format!("The job was attempted {attempts} times, and maxRetries is {max_retries}")
    } else if run.attempt() == RunId::MAX_ATTEMPT {
        format!("The job's lease was returned {} times", run.attempt())
    } else {
        return Ok(None);
    };
    Ok(Some(if detail.message.is_empty() { cause } else { format!("{cause}. The last cause: {}", detail.message) }))
}

/// A report that was refused for its size would leave its run live for ever, so its text is cut instead.
fn bound(detail: &mut RunDetail) {
    detail.give_up_reason.clear();
    shorten(&mut detail.message, MAX_MESSAGE_BYTES);
    shorten(&mut detail.failure_category, MAX_LABEL_BYTES);
    shorten(&mut detail.failure_subcategory, MAX_LABEL_BYTES);
    detail.containers.iter_mut().for_each(|container| shorten(&mut container.message, MAX_MESSAGE_BYTES));
    if detail.encoded_len() > MAX_DETAIL_BYTES {
        let RunDetail { message, cause, attempted, failure_category, failure_subcategory, .. } = std::mem::take(detail);
        *detail = RunDetail { message, cause, attempted, failure_category, failure_subcategory, ..Default::default() };
    }
}

fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - '…'.len_utf8()));
        text.push('…');
    }
}
