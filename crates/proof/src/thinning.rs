//! Which heads a store need not keep.
//!
//! A head covers all that the earlier ones do, so those only help to say where a change lies. A store keeps the newest
//! few, one for each hour of the last day, and one for each day before that: some 3,700 files after ten years.

use crate::store::HeadFile;

const NEWEST_KEPT: usize = 10;
const HOUR_MILLISECONDS: i64 = 3_600_000;
const DAY_MILLISECONDS: i64 = 24 * HOUR_MILLISECONDS;

/// Takes the heads with the oldest first, and returns those that a later head of the same hour or day stands in for.
pub(crate) fn superseded(heads: &[HeadFile]) -> impl Iterator<Item = &HeadFile> {
    let now = heads.last().map_or(0, |newest| newest.time.0);
    let is_superseded = move |pair: &&[HeadFile]| {
        let is_recent = now - pair[0].time.0 < DAY_MILLISECONDS;
        let period = if is_recent { HOUR_MILLISECONDS } else { DAY_MILLISECONDS };
        // Position 0 stands for a file that no server has named.
        pair[0].position > 0 && pair[0].time.0 / period == pair[1].time.0 / period
    };
    heads.windows(2).take(heads.len().saturating_sub(NEWEST_KEPT)).filter(is_superseded).map(|pair| &pair[0])
}

#[cfg(test)]
mod tests {
    use muster_model::Time;

    use super::*;

    #[test]
    fn a_month_of_heads_leaves_one_a_day_one_an_hour_and_the_newest() {
        let mut kept: Vec<HeadFile> = Vec::new();
        let end = 30 * 24 * 60;
        for minute in (1..end).step_by(2) {
            kept.push(HeadFile { position: minute, time: Time(minute as i64 * 60_000), name: String::new() });
            let deleted: Vec<_> = superseded(&kept).cloned().collect();
            kept.retain(|head| !deleted.contains(head));
        }
        let last_of_each_day = (1..30).map(|day| day * 24 * 60 - 1);
        let last_of_each_hour = (1..24).map(|hour| end - 24 * 60 + hour * 60 - 1);
        let newest = (end - 19..end).step_by(2);
        let expected: Vec<_> = last_of_each_day.chain(last_of_each_hour).chain(newest).collect();
        assert_eq!(kept.iter().map(|head| head.position).collect::<Vec<_>>(), expected);
    }
}
