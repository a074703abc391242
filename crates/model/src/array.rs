//! Job arrays, as in Slurm: one submitted job that stands for many *tasks*, which differ only in their index.
//!
//! The record holds the job once, with its indexes as a few ranges. Each task is a job with an id of its own. Tasks are
//! counted from 0, while an *index* is the number that the user gave a task.

use std::collections::BTreeMap;

use muster_proto::v1::{Array, IndexRange, Submit};

use crate::{Invalid, RecordId, excerpt, files, require};

/// The annotation that makes a job an array. [`parse`] reads its value.
pub const ANNOTATION: &str = "muster/array";
/// The annotation that makes a job an array with a task for each of its lines. [`from_entries`] reads its value.
pub const ENTRIES: &str = "muster/arrayEntries";
/// The environment variable that tells a task its index.
pub const INDEX_VARIABLE: &str = "MUSTER_ARRAY_INDEX";
/// The environment variable that tells a task its line.
pub const ENTRY_VARIABLE: &str = "MUSTER_ARRAY_ENTRY";

/// Linux starts no program with a variable of more than twice this size.
const MAX_ENTRY_BYTES: usize = 64 << 10;

/// Whether a job with these annotations stands for an array.
pub fn is_array(annotations: &BTreeMap<String, String>) -> bool {
    annotations.contains_key(ANNOTATION) || annotations.contains_key(ENTRIES)
}

/// Parses Slurm's syntax: indexes and ranges such as `1,5,9-20:2`, and then `%MAX_RUNNING` if there is a limit. The
/// indexes are put in order, and one that is listed twice counts once.
pub fn parse(text: &str) -> Result<Array, Invalid> {
    let (list, max_running) = split_limit(text)?;
    let ranges = list.split(',').map(|item| parse_range(item).ok_or_else(|| malformed(text)));
    let ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    let tasks: u64 = ranges.iter().map(WrittenRange::len).sum();
    require!(tasks <= RecordId::MAX_JOBS.into(), "the array has {tasks} tasks; the limit is {}", RecordId::MAX_JOBS);
    if let [WrittenRange { first, step, .. }] = ranges[..] {
        return Ok(Array { first, step, tasks: tasks as u32, max_running, ..Default::default() });
    }
    let mut indexes: Vec<_> =
        ranges.iter().flat_map(|range| (range.first..=range.last).step_by(range.step as usize)).collect();
    indexes.sort_unstable();
    indexes.dedup();
    Ok(with_indexes(&indexes, max_running))
}

/// Makes an array with a task for each line that is not blank. A task's index is its line's number, from 1.
///
/// `selection` is the value of [`ANNOTATION`], or empty. It picks lines by their numbers, or has only a limit.
pub fn from_entries(text: &str, selection: &str) -> Result<Array, Invalid> {
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().collect();
    let line = |number: u32| lines.get(number.checked_sub(1)? as usize).filter(|line| !line.trim().is_empty());
    let (list, max_running) = split_limit(selection)?;
    let array = if list.trim().is_empty() {
        let numbers: Vec<_> = (1..=lines.len() as u32).filter(|&number| line(number).is_some()).collect();
        let (tasks, limit) = (numbers.len(), RecordId::MAX_JOBS);
        require!(tasks > 0, "the array has no task, since it has no line that is not blank");
        require!(tasks <= limit as usize, "the array has {tasks} tasks; the limit is {limit}");
        with_indexes(&numbers, max_running)
    } else {
        parse(selection)?
    };
    let mut entries = Vec::new();
    for number in (0..array.tasks).map(|task| index_of(&array, task)) {
        let absent = || Invalid(format!("line {number} is blank or absent; the lines count from 1 to {}", lines.len()));
        let entry = line(number).ok_or_else(absent)?;
        require!(!entry.contains('\0'), "line {number} has a zero byte, which no variable can hold");
        let length = entry.len();
        require!(length <= MAX_ENTRY_BYTES, "line {number} has {length} bytes; the limit is {MAX_ENTRY_BYTES}");
        entries.push((*entry).to_owned());
    }
    Ok(Array { entries, ..array })
}

/// Splits a file into lines, whatever its encoding and its line ends. Blank lines stay, so that all keep their numbers.
pub fn read_entries(file: &[u8]) -> Result<Vec<String>, Invalid> {
    Ok(files::decode(file)?.replace("\r\n", "\n").split_terminator(['\n', '\r']).map(String::from).collect())
}

fn malformed(text: &str) -> Invalid {
    Invalid(format!("{:?} is not an array, which looks like 1-100, 0-99:5, 1,5,9-20 or 1-100%10", excerpt(text)))
}

/// Takes `%MAX_RUNNING` off the end. Without it the limit is 0, which stands for none.
fn split_limit(text: &str) -> Result<(&str, u32), Invalid> {
    let Some((list, limit)) = text.split_once('%') else { return Ok((text, 0)) };
    Ok((list, limit.trim().parse().ok().filter(|&limit| limit > 0).ok_or_else(|| malformed(text))?))
}

/// One item of a list of indexes.
struct WrittenRange {
    first: u32,
    last: u32,
    step: u32,
}

impl WrittenRange {
    fn len(&self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

fn parse_range(item: &str) -> Option<WrittenRange> {
    let number = |digits: &str| digits.trim().parse::<u32>().ok();
    let Some((first, rest)) = item.split_once('-') else {
        return number(item).map(|index| WrittenRange { first: index, last: index, step: 1 });
    };
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let range = WrittenRange { first: number(first)?, last: number(last)?, step: number(step)? };
    (range.first <= range.last && range.step > 0).then_some(range)
}

/// Packs indexes into ranges. There must be at least one, and they must ascend.
fn with_indexes(indexes: &[u32], max_running: u32) -> Array {
    let mut ranges = Vec::new();
    let mut task = 0;
    while let Some(&first) = indexes.get(task) {
        let step = indexes.get(task + 1).map_or(1, |second| second - first);
        ranges.push(IndexRange { task: task as u32, first, step });
        task += 1 + indexes[task..].windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
    }
    let IndexRange { first, step, .. } = ranges.remove(0);
    Array { first, step, tasks: indexes.len() as u32, max_running, later_ranges: ranges, entries: Vec::new() }
}

/// Checks the array of a submission's record, if it has one.
pub fn check(submit: &Submit) -> Result<(), Invalid> {
    let Some(array) = &submit.array else { return Ok(()) };
    require!((1..=RecordId::MAX_JOBS).contains(&array.tasks), "the array's number of tasks is out of range");
    require!(submit.jobs.len() == 1, "an array must be the only job of its request");
    require!(submit.gangs.is_empty(), "an array cannot be in a gang");
    require!(submit.specs.iter().all(|spec| spec.queue_ttl_seconds <= 0), "an array cannot have queueTtlSeconds");
    let ascends = |range: &IndexRange, next: &IndexRange| range.task < next.task && range.first < next.first;
    require!(array.later_ranges.is_sorted_by(ascends), "the array's indexes are out of order");
    Ok(())
}

/// Returns how many jobs a submission creates, counting each task of an array.
pub fn job_count(submit: &Submit) -> u32 {
    submit.array.as_ref().map_or(submit.jobs.len() as u32, |array| array.tasks)
}

/// Returns the index that the user sees for a task.
pub fn index_of(array: &Array, task: u32) -> u32 {
    let range = last_range(array, |range| range.task <= task);
    range.first.saturating_add((task - range.task).saturating_mul(range.step))
}

/// Returns the task that has this index, if any has.
pub fn task_with_index(array: &Array, index: u32) -> Option<u32> {
    let range = last_range(array, |range| range.first <= index);
    let task = range.task.checked_add(index.checked_sub(range.first)?.checked_div(range.step)?)?;
    (task < array.tasks && index_of(array, task) == index).then_some(task)
}

/// Returns the task's line, if the array was made from lines.
pub fn entry_of(array: &Array, task: u32) -> Option<&str> {
    array.entries.get(task as usize).map(String::as_str)
}

/// Returns the last of the array's ranges that has begun, or else its first.
fn last_range(array: &Array, has_begun: impl FnMut(&IndexRange) -> bool) -> IndexRange {
    let begun = &array.later_ranges[..array.later_ranges.partition_point(has_begun)];
    begun.last().copied().unwrap_or(IndexRange { task: 0, first: array.first, step: array.step })
}
