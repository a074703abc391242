//! CronJobs. The rig's clock starts at 2027-01-15T08:00:00Z, which is minute 30,000,000.

use super::Rig;
use super::manifests::{cron_job, job};

/// Returns the minutes after the start for which the CronJob has Jobs.
fn minutes(rig: &Rig) -> Vec<i64> {
    rig.names("jobs").split_whitespace().map(|name| name["c-".len()..].parse::<i64>().unwrap() - 30_000_000).collect()
}

fn end_job(rig: &mut Rig, minute: i64, exit_code: i32) {
    rig.on(&format!("jobs/c-{}", 30_000_000 + minute), |rig| rig.exit_all(exit_code));
}

#[test]
fn it_wakes_at_the_next_time_of_its_schedule_in_its_zone() {
    for (spec, minute) in [
        ("schedule: '*/5 * * * *'", 5),
        ("schedule: '7/15 * ? * *'", 7),
        ("schedule: '@hourly'", 60),
        ("schedule: '@every 1h30m'", 90),
        ("schedule: '30 9 * * *', timeZone: Europe/Paris", 30),
        // If both the day and the weekday are given, either will do. The 16th is a Saturday.
        ("schedule: '0 8 20 * sat'", 24 * 60),
    ] {
        let mut rig = Rig::with_workload(&cron_job(spec));
        let seconds = rig.settle();
        assert!((minute * 60 - 2..=minute * 60).contains(&seconds), "{spec}: {seconds}");
        rig.wait(minute * 60 - 5);
        assert!(minutes(&rig).is_empty(), "{spec}");
        rig.wait(6);
        assert_eq!(minutes(&rig), [minute], "{spec}");
    }
}

#[test]
fn its_concurrency_policy_says_what_becomes_of_a_job_that_still_runs() {
    for (policy, expected) in [("Allow", vec![1, 2]), ("Forbid", vec![1]), ("Replace", vec![2])] {
        let mut rig = Rig::with_workload(&cron_job(&format!("schedule: '* * * * *', concurrencyPolicy: {policy}")));
        rig.wait(60);
        rig.wait(60);
        assert_eq!(minutes(&rig), expected, "{policy}");
        assert_eq!(rig.status()["active"].as_array().unwrap().len(), expected.len());
    }
}

#[test]
fn of_the_times_that_it_missed_it_makes_up_the_last_within_its_deadline() {
    let mut rig =
        Rig::with_workload(&cron_job("schedule: '*/10 * * * *', suspend: true, startingDeadlineSeconds: 100"));
    rig.wait(35 * 60);
    rig.patch("{suspend: false}");
    assert!(minutes(&rig).is_empty());
    rig.patch("{startingDeadlineSeconds: null}");
    assert_eq!(minutes(&rig), [30]);
    assert_eq!(rig.status_fields("lastScheduleTime"), "2027-01-15T08:30:00Z");
    rig.on("jobs/c-30000030", Rig::delete);
    assert!(minutes(&rig).is_empty(), "a time is run only once");
}

#[test]
fn it_keeps_the_latest_finished_jobs_and_takes_them_along_when_it_goes() {
    let mut rig = Rig::with_workload(&cron_job("schedule: '* * * * *', successfulJobsHistoryLimit: 2"));
    for (minute, exit_code) in (1..).zip([0, 1, 0, 1, 0]) {
        rig.wait(60);
        end_job(&mut rig, minute, exit_code);
    }
    assert_eq!(minutes(&rig), [3, 4, 5]);
    assert!(rig.status_fields("lastSuccessfulTime").starts_with("2027-01-15T08:05"));
    rig.apply_other(&job("").replace("name: j}", "name: c-30000006}"));
    rig.wait(60);
    assert_eq!(rig.conditions(), "NameTaken");
    rig.delete();
    assert_eq!(minutes(&rig), [6]);
}
