//! The columns of the files that `muster export` writes. `docs/reference/exports.md` describes them.

use muster_client::v1::{ExportedJob, ExportedRun, HistoryLine, JobOrigin, RequestedResources, RunCourse};

use crate::output::data_file::DataColumn as Column;

pub fn run_columns() -> Vec<Column<ExportedRun>> {
    let mut columns = vec![
        Column::integer("position", |row: &ExportedRun| row.position.try_into().ok()),
        Column::id("runId", |row: &ExportedRun| Some(&row.run_id)),
    ];
    columns.extend(origin_columns(|row: &ExportedRun| row.job.as_ref()));
    columns.push(Column::integer("attempt", |row: &ExportedRun| Some(row.run.as_ref()?.attempt.into())));
    columns.extend(course_columns(|row: &ExportedRun| row.run.as_ref()));
    columns.push(Column::time("ended", |row: &ExportedRun| row.run.as_ref()?.ended));
    columns.push(Column::text("outcome", |row: &ExportedRun| Some(&row.outcome)));
    columns.extend(result_columns(|row: &ExportedRun| row.run.as_ref()));
    columns.extend(request_columns(|row: &ExportedRun| row.requested.as_ref()));
    columns
}

pub fn job_columns() -> Vec<Column<ExportedJob>> {
    let mut columns = vec![Column::integer("position", |row: &ExportedJob| row.position.try_into().ok())];
    columns.extend(origin_columns(|row: &ExportedJob| row.job.as_ref()));
    columns.extend([
        Column::id("clientId", |row: &ExportedJob| Some(&row.client_id)),
        Column::integer("priority", |row: &ExportedJob| Some(row.priority)),
        Column::integer("runs", |row: &ExportedJob| Some(row.last_run.as_ref().map_or(0, |run| run.attempt.into()))),
    ]);
    columns.extend(course_columns(|row: &ExportedJob| row.last_run.as_ref()));
    columns.extend([
        Column::time("ended", |row: &ExportedJob| row.ended),
        Column::text("outcome", |row: &ExportedJob| Some(&row.outcome)),
        Column::text("reason", |row: &ExportedJob| Some(&row.reason)),
    ]);
    columns.extend(result_columns(|row: &ExportedJob| row.last_run.as_ref()));
    columns.extend(request_columns(|row: &ExportedJob| row.requested.as_ref()));
    columns
}

pub fn event_columns() -> Vec<Column<HistoryLine>> {
    vec![
        Column::integer("position", |line: &HistoryLine| line.position.try_into().ok()),
        Column::time("time", |line: &HistoryLine| line.time),
        Column::text("who", |line: &HistoryLine| Some(&line.who)),
        Column::text("action", |line: &HistoryLine| Some(&line.action)),
        Column::id("jobId", |line: &HistoryLine| Some(&line.job)),
        Column::text("queue", |line: &HistoryLine| Some(&line.queue)),
        Column::text("jobSet", |line: &HistoryLine| Some(&line.job_set)),
        Column::text("node", |line: &HistoryLine| Some(&line.node)),
        Column::text("forJob", |line: &HistoryLine| Some(&line.for_job)),
        Column::text("detail", |line: &HistoryLine| Some(&line.detail)),
    ]
}

fn origin_columns<T: 'static>(job: fn(&T) -> Option<&JobOrigin>) -> [Column<T>; 6] {
    [
        Column::id("jobId", move |row| Some(&job(row)?.job_id)),
        Column::integer("arrayIndex", move |row| job(row)?.array_index.map(i64::from)),
        Column::text("owner", move |row| Some(&job(row)?.owner)),
        Column::text("queue", move |row| Some(&job(row)?.queue)),
        Column::text("jobSet", move |row| Some(&job(row)?.job_set)),
        Column::time("submitted", move |row| job(row)?.submitted),
    ]
}

fn course_columns<T: 'static>(run: fn(&T) -> Option<&RunCourse>) -> [Column<T>; 5] {
    [
        Column::text("executor", move |row| Some(&run(row)?.executor)),
        Column::text("node", move |row| Some(&run(row)?.node)),
        Column::text("pool", move |row| Some(&run(row)?.pool)),
        Column::time("leased", move |row| run(row)?.leased),
        Column::time("started", move |row| run(row)?.started),
    ]
}

fn result_columns<T: 'static>(run: fn(&T) -> Option<&RunCourse>) -> [Column<T>; 3] {
    [
        Column::integer("exitCode", move |row| run(row)?.exit_code.map(i64::from)),
        Column::number("usedCpuSeconds", move |row| run(row)?.used_cpu_seconds),
        Column::integer("usedMemoryBytes", move |row| run(row)?.used_memory_bytes),
    ]
}

fn request_columns<T: 'static>(requested: fn(&T) -> Option<&RequestedResources>) -> [Column<T>; 5] {
    [
        Column::number("requestedCpu", move |row| Some(requested(row)?.cpu)),
        Column::integer("requestedMemoryBytes", move |row| Some(requested(row)?.memory_bytes)),
        Column::integer("requestedStorageBytes", move |row| Some(requested(row)?.storage_bytes)),
        Column::number("requestedGpus", move |row| Some(requested(row)?.gpus)),
        Column::text("requestedOthers", move |row| Some(&requested(row)?.others)),
    ]
}
