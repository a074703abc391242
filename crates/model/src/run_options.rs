//! The annotations that say how a run's standard streams are connected, and whether it is warned of its deadline.
//!
//! Admission checks them with [`RunOptions::read`], and the local executor acts on them.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::admission::read_flag;
use crate::{Invalid, excerpt, require};

/// Standard output and standard error are kept apart. Otherwise they are one stream, whose order is exact.
pub const SPLIT_OUTPUT: &str = "muster/splitOutput";
/// The job's owner reads the output as it comes, and the job waits for that reader rather than lose any.
pub const ATTACHED: &str = "muster/attached";
/// The attached owner sends the job's standard input.
pub const STDIN: &str = "muster/stdin";
/// A [`FilePattern`] for a file that gets the standard output too.
pub const STDOUT_FILE: &str = "muster/stdout";
/// A [`FilePattern`] for a file that gets the standard error too.
pub const STDERR_FILE: &str = "muster/stderr";
/// One of [`WARNING_SIGNALS`], which the job gets before its deadline.
pub const WARNING_SIGNAL: &str = "muster/warningSignal";
/// How long before the deadline the warning comes.
pub const WARNING_SECONDS: &str = "muster/warningSeconds";

/// Signals go by name, since their numbers differ between machines.
pub const WARNING_SIGNALS: [&str; 9] = ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "URG", "XCPU"];
const DEFAULT_WARNING_SECONDS: u32 = 60;

/// The most standard input that one call may carry.
pub const MAX_INPUT_PIECE_BYTES: usize = 256 << 10;

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_WIDTH: usize = 32;

/// What a job's annotations ask of each of its runs.
#[derive(Debug, Default, PartialEq)]
pub struct RunOptions {
    pub splits_output: bool,
    pub is_attached: bool,
    pub has_input: bool,
    pub stdout_file: Option<FilePattern>,
    pub stderr_file: Option<FilePattern>,
    pub warning: Option<DeadlineWarning>,
}

/// A signal that tells a job that its deadline is near.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeadlineWarning {
    /// One of [`WARNING_SIGNALS`].
    pub signal: &'static str,
    pub seconds_before: u32,
}

impl RunOptions {
    pub fn read(annotations: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        let pattern = |key: &str| {
            let parsed = annotations.get(key).map(|text| text.parse::<FilePattern>());
            parsed.transpose().map_err(|invalid| invalid.within(key))
        };
        let stdout_file = pattern(STDOUT_FILE)?;
        let stderr_file = pattern(STDERR_FILE)?;
        let is_attached = read_flag(annotations, ATTACHED)?;
        let has_input = read_flag(annotations, STDIN)?;
        require!(is_attached || !has_input, "{STDIN} needs {ATTACHED}");
        Ok(Self {
            // A file can get one stream only if the two are apart.
            splits_output: read_flag(annotations, SPLIT_OUTPUT)? || stdout_file != stderr_file,
            is_attached,
            has_input,
            stdout_file,
            stderr_file,
            warning: read_warning(annotations)?,
        })
    }

    /// Refuses a warning that could never come. `deadline_seconds` is 0 if the job has no deadline.
    pub fn check_deadline(&self, deadline_seconds: i64) -> Result<(), Invalid> {
        let Some(DeadlineWarning { seconds_before, .. }) = self.warning else { return Ok(()) };
        require!(deadline_seconds > 0, "a warning signal needs a deadline");
        require!(
            i64::from(seconds_before) < deadline_seconds,
            "the warning signal is to come {seconds_before} s before the deadline, which is only {deadline_seconds} s"
        );
        Ok(())
    }

    /// Names the first thing that the job asks for, and that only a local executor can do.
    pub fn local_only_feature(&self) -> Option<&'static str> {
        let has_file = self.stdout_file.is_some() || self.stderr_file.is_some();
        has_file.then_some("output to a file").or(self.warning.map(|_| "a warning signal"))
    }
}

fn read_warning(annotations: &BTreeMap<String, String>) -> Result<Option<DeadlineWarning>, Invalid> {
    let seconds = annotations.get(WARNING_SECONDS);
    let Some(given) = annotations.get(WARNING_SIGNAL) else {
        require!(seconds.is_none(), "{WARNING_SECONDS} needs {WARNING_SIGNAL}");
        return Ok(None);
    };
    let name = given.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let signal = WARNING_SIGNALS.into_iter().find(|known| *known == name).ok_or_else(|| {
        Invalid(format!("the warning signal is {:?}; it must be one of {}", excerpt(given), WARNING_SIGNALS.join(", ")))
    })?;
    let seconds_before = match seconds {
        None => DEFAULT_WARNING_SECONDS,
        Some(text) => text.parse().ok().filter(|&seconds| seconds > 0).ok_or_else(|| {
            Invalid(format!("{WARNING_SECONDS} is {:?}; it must be a whole number from 1", excerpt(text)))
        })?,
    };
    Ok(Some(DeadlineWarning { signal, seconds_before }))
}

/// The path of an output file, with placeholders such as `%j` for what differs between runs.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePattern(Vec<PatternPart>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum PatternPart {
    Literal(char),
    /// The value is padded with zeros to `width` characters.
    Field {
        field: PatternField,
        width: usize,
    },
}

/// What a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatternField {
    JobId,
    ArrayId,
    ArrayIndex,
    JobSet,
    Node,
    Attempt,
}

impl FromStr for FilePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.len() <= MAX_PATTERN_BYTES, "the file's name is longer than {MAX_PATTERN_BYTES} bytes");
        let is_file_name = !text.is_empty() && !text.ends_with('/') && !text.contains('\0');
        require!(is_file_name, "{:?} is not the name of a file", excerpt(text));
        let mut parts = Vec::new();
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            if letter != '%' || letters.next_if_eq(&'%').is_some() {
                parts.push(PatternPart::Literal(letter));
                continue;
            }
            let mut width = 0;
            while let Some(digit) = letters.next_if(char::is_ascii_digit).and_then(|digit| digit.to_digit(10)) {
                width = width * 10 + digit as usize;
                require!(width <= MAX_WIDTH, "{:?} pads a value to more than {MAX_WIDTH} characters", excerpt(text));
            }
            let field = match letters.next() {
                Some('j') => PatternField::JobId,
                Some('A') => PatternField::ArrayId,
                Some('a') => PatternField::ArrayIndex,
                Some('x') => PatternField::JobSet,
                Some('N') => PatternField::Node,
                Some('r') => PatternField::Attempt,
                _ => {
                    let known = "%j (job), %A (array), %a (index), %x (job set), %N (node), %r (attempt) and %%";
                    return Err(Invalid(format!("{:?} has an unknown placeholder; there are {known}", excerpt(text))));
                }
            };
            parts.push(PatternPart::Field { field, width });
        }
        Ok(Self(parts))
    }
}

impl FilePattern {
    pub fn has(&self, wanted: PatternField) -> bool {
        self.0.iter().any(|part| matches!(part, PatternPart::Field { field, .. } if *field == wanted))
    }

    /// Returns the path for one run. A slash in a value becomes `_`, so that a name cannot lead to another folder.
    pub fn expand(&self, value_of: impl Fn(PatternField) -> String) -> String {
        let mut path = String::new();
        for part in &self.0 {
            match *part {
                PatternPart::Literal(letter) => path.push(letter),
                PatternPart::Field { field, width } => {
                    path.push_str(&format!("{:0>width$}", value_of(field).replace('/', "_")));
                }
            }
        }
        path
    }
}
