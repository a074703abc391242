use anyhow::{Result, bail};
use muster_log::Access;
use muster_replay::audit::{self, Anchor, OtherPolicy};
use muster_replay::to_hex;
use muster_scheduler::POLICY_VERSION;
use serde_json::{Map, json};

use crate::options::Storage;
use crate::output::{Output, Progress, note};

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    storage: Storage,
    /// The head that an earlier audit printed. This catches a journal that was cut short or wholly rewritten
    #[arg(long = "expect", value_parser = anchor, value_name = "POSITION:HASH")]
    anchors: Vec<Anchor>,
    /// Fail if any round is of another policy version, and so cannot be decided again
    #[arg(long)]
    strict: bool,
}

fn anchor(text: &str) -> Result<Anchor, &'static str> {
    let parse =
        |(position, hash): (&str, &str)| Some((position.parse().ok()?, muster_ingester::chain::from_hex(hash)?));
    text.trim()
        .split_once(':')
        .and_then(parse)
        .ok_or("expected a position, a colon and 64 hexadecimal digits, as an audit prints its head")
}

fn spelled((position, hash): Anchor) -> String {
    format!("{position}:{}", to_hex(&hash))
}

fn describe((version, other): (&u32, &OtherPolicy)) -> String {
    let release = other
        .release
        .as_ref()
        .map_or("the release".into(), |release| format!("Muster {}", muster_client::printable(release)));
    format!(
        "Rounds of policy version {version} were checked for invariants only: {}, from record {} on. \
         This release has version {POLICY_VERSION}; {release} with policy version {version} decides them",
        other.rounds, other.first
    )
}

impl Audit {
    pub fn run(self, output: Output) -> Result<()> {
        let (log, mut shown) = (self.storage.open(Access::Read)?, Progress::new("records audited"));
        let report = audit::audit(&*log, &self.anchors, |done, total| shown.set(done, total))?;
        drop(shown);
        let is_strict_failure = self.strict && !report.other_policies.is_empty();
        let other = |(version, other): (&u32, &OtherPolicy)| {
            (version.to_string(), json!({"rounds": other.rounds, "first": other.first, "release": other.release}))
        };
        let mut result = json!({
            "passed": report.difference.is_none() && !is_strict_failure,
            if report.difference.is_none() { "head" } else { "reached" }: spelled(report.head),
            "time": jiff::Timestamp::from_millisecond(report.time.0)?.to_string(),
            "sealedThrough": report.sealed_through,
            "unsealedRecords": report.head.0 - report.sealed_through,
            "roundsDecidedAgain": report.rounds_decided,
            "otherPolicies": report.other_policies.iter().map(other).collect::<Map<_, _>>(),
        });
        if let Some((base, digest)) = report.beginning {
            result["beginsAfter"] = json!({"anchor": spelled(base), "digest": to_hex(&digest), "roundsOnEarlierStates": report.rounds_of_the_archive});
        }
        if let Some(it) = &report.difference {
            let (check, job) = (format!("{:?}", it.check).to_lowercase(), it.job.map(|job| job.text()));
            result["difference"] = json!({"check": check, "first": it.first, "last": it.last, "job": job, "field": it.field, "cause": it.cause});
        }
        // A reader that has gone must not turn a failure into a success.
        let printed = output.fields(&result);
        report.other_policies.iter().map(describe).for_each(note);
        if let Some(difference) = report.difference {
            bail!("{difference}");
        } else if is_strict_failure {
            bail!("some rounds could not be decided again, and --strict was given");
        } else if report.sealed_through < report.head.0 {
            let last = report.sealed_through;
            note(format_args!(
                "No later record seals what follows position {last}. Keep the head elsewhere, and give it to the next audit with --expect."
            ));
        }
        printed
    }
}
