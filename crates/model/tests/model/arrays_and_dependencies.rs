//! The syntax and the meaning of job arrays, and of dependencies between jobs.

use muster_model::array;
use muster_model::dependency::{self, Completion};
use muster_model::job::JobState;
use muster_proto::v1::dependency::Condition;
use proptest::prelude::*;

use crate::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_array_has_every_index_of_its_range(first: u16, span in 0..200_u32, step in 1..9_usize, limit in 1..9_u32) {
        let first = u32::from(first);
        let array = array::parse(&format!("{first}-{}:{step}%{limit}", first + span)).unwrap();
        let indexes = (0..array.tasks).map(|task| array::index_of(&array, task));
        prop_assert!(indexes.eq((first..=first + span).step_by(step)));
        prop_assert_eq!(array.max_running, limit);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_list_has_each_of_its_indexes_once_and_no_other(listed in prop::collection::vec(0..60_u32, 1..30)) {
        let array = array::parse(&listed.iter().map(u32::to_string).collect::<Vec<_>>().join(",")).unwrap();
        let wanted = Vec::from_iter(std::collections::BTreeSet::from_iter(listed));
        prop_assert!((0..array.tasks).map(|task| array::index_of(&array, task)).eq(wanted.iter().copied()));
        for index in 0..70 {
            let task = wanted.binary_search(&index).ok().map(|at| at as u32);
            prop_assert_eq!(array::task_with_index(&array, index), task);
        }
    }
}

#[test]
fn the_lines_of_a_file_keep_their_numbers_however_it_was_saved() {
    let utf_16: Vec<_> = "\u{feff}a b\r\n\r\nc\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [&b"a b\n\nc\n"[..], b"\xef\xbb\xbfa b\r\n  \r\nc", b"a b\r\rc\r\r", &utf_16] {
        let array = array::from_entries(&array::read_entries(file).unwrap().join("\n"), "%1").unwrap();
        assert_eq!(array.entries, ["a b", "c"]);
        assert_eq!((array::index_of(&array, 0), array::index_of(&array, 1), array.max_running), (1, 3, 1));
    }
    assert_eq!(array::from_entries("a\nb\nc", "3,1").unwrap().entries, ["a", "c"]);
    for (text, selection, cause) in [(" \n", "", "no task"), ("a\n\nc", "1-3", "line 2"), ("a", "0", "line 0")] {
        assert!(array::from_entries(text, selection).unwrap_err().0.contains(cause), "{text:?}");
    }
}

#[test]
fn a_malformed_or_huge_array_is_refused() {
    for text in ["", "5,", "1,,2", "%2", "2-1", "1-5:0", "1-5%0", "1-5%2:1", "a-b"] {
        assert!(array::parse(text).unwrap_err().0.contains("is not an array"), "{text}");
    }
    assert!(array::parse("0-4294967295").unwrap_err().0.contains("the limit is"));
}

#[test]
fn dependencies_are_written_back_in_one_spelling() {
    let dependencies = dependency::parse("client-id/a, FAILED:jobset/b/c,", 0).unwrap();
    let texts: Vec<_> = dependencies.iter().map(dependency::to_text).collect();
    assert_eq!(texts, ["succeeded:clientId/a", "failed:jobSet/b/c"]);
    for text in ["a", "soon:jobSet/a", "queue/a", "job/1", "jobSet/"] {
        assert!(dependency::parse(text, 0).is_err(), "{text}");
    }
}

#[test]
fn a_condition_is_settled_when_its_job_ends() {
    for (state, expected) in [
        (JobState::Running, [None, None, None]),
        (JobState::Succeeded, [Some(true), Some(false), Some(true)]),
        (JobState::Cancelled, [Some(false), Some(true), Some(true)]),
    ] {
        let conditions = [Condition::Succeeded, Condition::Failed, Condition::Ended];
        assert_eq!(conditions.map(|condition| Completion::from(state).meets(condition)), expected, "{state:?}");
    }
}
