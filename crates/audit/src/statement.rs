//! A statement: what an audit has covered and found, as text that its auditor signs and that later audits go on from.
//!
//! After a title, each line is a word and its values. A release passes over the words that it does not know, so that
//! statements can be handed between releases. `docs/guides/auditing/statements.md` describes the lines.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use muster_ingester::chain::{Hash, from_hex, to_hex};
use muster_model::{Invalid, Position, require};
use muster_scheduler::POLICY_VERSION;

use crate::kept_state::KeptState;
use crate::report::{Anchor, AuditReport, AuditResult, format_anchor, parse_anchor};
use crate::skipped::{SkipReason, SkippedRounds};

const TITLE: &str = "muster audit statement";

/// The fields mean what those of [`AuditReport`] do. A statement also covers those that its audit went on from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub journal: Hash,
    pub span: RangeInclusive<Position>,
    pub head: Anchor,
    /// The release of Muster that made the audit.
    pub release: String,
    pub policy_version: u32,
    pub result: AuditResult,
    /// How many decisions of the span were made again.
    pub decided: u64,
    pub taken_on_trust: u64,
    pub skipped: Vec<SkippedRounds>,
    pub beginning: Option<(Anchor, Hash)>,
    pub kept_state: Option<KeptState>,
    /// All other lines, by their first word.
    pub extensions: BTreeMap<String, String>,
}

impl Statement {
    pub fn of(report: &AuditReport) -> Self {
        let mut extensions = report.extensions.clone();
        extensions.insert("time".into(), report.time.to_string());
        extensions.extend(report.difference.as_ref().map(|difference| ("difference".into(), difference.to_string())));
        Self {
            journal: report.journal,
            span: report.span.clone(),
            head: report.head,
            release: env!("CARGO_PKG_VERSION").into(),
            policy_version: POLICY_VERSION,
            result: report.result_for_records(),
            decided: report.rounds_decided + report.others_decided + report.decided_earlier,
            taken_on_trust: report.taken_on_trust,
            skipped: report.skipped_rounds.clone(),
            beginning: report.beginning,
            kept_state: report.kept_state,
            extensions,
        }
    }

    /// Whether this statement's audits have made all the decisions again that another audit had to skip.
    pub(crate) fn completes(&self, group: &SkippedRounds) -> bool {
        let overlaps = |own: &SkippedRounds| {
            own.policy_version == group.policy_version && own.first <= group.last && group.first <= own.last
        };
        self.span.contains(&group.first) && self.span.contains(&group.last) && !self.skipped.iter().any(overlaps)
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // Some values come from the journal, and must not be able to add a line.
        let one_line = |text: &str| text.replace(char::is_control, " ");
        writeln!(out, "{TITLE}")?;
        writeln!(out, "verdict {}", self.result.name())?;
        writeln!(out, "journal {}", to_hex(&self.journal))?;
        writeln!(out, "span {} {}", self.span.start(), self.span.end())?;
        writeln!(out, "head {}", format_anchor(self.head))?;
        writeln!(out, "release {}", one_line(&self.release))?;
        writeln!(out, "policy {}", self.policy_version)?;
        writeln!(out, "decided {}", self.decided)?;
        writeln!(out, "on-trust {}", self.taken_on_trust)?;
        for SkippedRounds { first, last, rounds, other_decisions, reason, policy_version, release } in &self.skipped {
            write!(out, "undecided {first} {last} {rounds} {other_decisions} {} {policy_version}", reason.name())?;
            writeln!(out, "{}", release.as_ref().map(|name| format!(" {}", one_line(name))).unwrap_or_default())?;
        }
        if let Some((anchor, digest)) = self.beginning {
            writeln!(out, "begins-after {} {}", format_anchor(anchor), to_hex(&digest))?;
        }
        if let Some(KeptState { position, seal, has_reader_tables }) = self.kept_state {
            writeln!(
                out,
                "state {} {}",
                format_anchor((position, seal)),
                if has_reader_tables { "all" } else { "core" }
            )?;
        }
        self.extensions.iter().try_for_each(|(word, value)| writeln!(out, "{word} {}", one_line(value)))
    }
}

impl FromStr for Statement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut lines = text.lines();
        require!(lines.next() == Some(TITLE), "it is not the statement of an audit");
        let mut skipped = Vec::new();
        let mut values = StatementLines::default();
        for (word, value) in lines.map(|line| line.split_once(' ').unwrap_or((line, ""))) {
            if word == "undecided" {
                skipped.push(parse_skipped(value).ok_or_else(|| malformed(word))?);
            } else {
                values.0.insert(word.into(), value.into());
            }
        }
        let statement = Self {
            journal: values.required("journal", from_hex)?,
            span: values.required("span", |text| {
                let (first, last) = text.split_once(' ')?;
                Some(first.parse().ok()?..=last.parse().ok()?)
            })?,
            head: values.required("head", parse_anchor)?,
            release: values.required("release", |text| Some(text.into()))?,
            policy_version: values.required("policy", |text| text.parse().ok())?,
            result: values.required("verdict", |text| AuditResult::ALL.into_iter().find(|it| it.name() == text))?,
            decided: values.required("decided", |text| text.parse().ok())?,
            taken_on_trust: values.required("on-trust", |text| text.parse().ok())?,
            skipped,
            beginning: values.optional("begins-after", |text| {
                let (anchor, digest) = text.split_once(' ')?;
                parse_anchor(anchor).zip(from_hex(digest))
            })?,
            kept_state: values.optional("state", |text| {
                let (anchor, tables) = text.split_once(' ')?;
                let (position, seal) = parse_anchor(anchor)?;
                Some(KeptState { position, seal, has_reader_tables: tables == "all" })
            })?,
            extensions: values.0,
        };
        let has_failed = statement.result == AuditResult::Failed;
        require!(has_failed || statement.head.0 == *statement.span.end(), "its head is not the end of its span");
        let is_incomplete = statement.result == AuditResult::Incomplete;
        require!(has_failed || is_incomplete != statement.skipped.is_empty(), "its verdict contradicts its lines");
        Ok(statement)
    }
}

/// The lines that have not been read yet, by their first word.
#[derive(Default)]
struct StatementLines(BTreeMap<String, String>);

impl StatementLines {
    fn optional<T>(&mut self, word: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Invalid> {
        self.0.remove(word).map(|value| parse(&value).ok_or_else(|| malformed(word))).transpose()
    }

    fn required<T>(&mut self, word: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Invalid> {
        self.optional(word, parse)?.ok_or_else(|| Invalid(format!("it has no line {word:?}")))
    }
}

fn parse_skipped(text: &str) -> Option<SkippedRounds> {
    let mut values = text.splitn(7, ' ');
    Some(SkippedRounds {
        first: values.next()?.parse().ok()?,
        last: values.next()?.parse().ok()?,
        rounds: values.next()?.parse().ok()?,
        other_decisions: values.next()?.parse().ok()?,
        reason: values.next().and_then(|name| SkipReason::ALL.into_iter().find(|reason| reason.name() == name))?,
        policy_version: values.next()?.parse().ok()?,
        release: values.next().map(Into::into),
    })
}

fn malformed(word: &str) -> Invalid {
    Invalid(format!("its line {word:?} is malformed"))
}
