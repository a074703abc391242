//! Puts the YAML library's errors into a user's words, each with its line and the path of its field.

use serde_saphyr::Error;

use super::outline::path_at;
use crate::Invalid;

/// How much of a path an error quotes.
const MAX_PATH_BYTES: usize = 400;

pub(super) fn explain(error: &Error, text: &str) -> Invalid {
    let location = error.location().filter(|location| location.line() > 0);
    let position = location.map(|location| (location.line() as usize, location.column() as usize));
    let line = position.and_then(|(line, _)| text.lines().nth(line - 1)).unwrap_or_default();
    let path = || {
        let mut path = position.map(|position| path_at(text, position)).unwrap_or_default();
        path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
        path
    };
    let cause = match error.original_error() {
        Error::Budget { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "it is too long, too deep, or too large with its aliases".into()
        }
        Error::DuplicateMappingKey { .. } => format!("{} is given twice", path()),
        // YAML reads the braces as a map whose key is a map.
        Error::ExternalMessage { .. } | Error::Unexpected { .. } if line.contains("{{") => {
            "it looks like a template, which must be filled in first".into()
        }
        Error::ExternalMessage { msg, .. } => {
            format!("it is no valid YAML or JSON; {}", syntax_advice(msg, line, text))
        }
        Error::Eof { .. } => "the text ends too early".into(),
        other => match path() {
            path if path.is_empty() => value_problem(other),
            path => format!("{path}: {}", value_problem(other)),
        },
    };
    let mut error = Invalid(cause);
    // Text that was pasted from a web page often has no-break spaces, which look like plain ones.
    let has_no_break_space =
        |line: &str| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}');
    if let Some(index) = text.lines().position(has_no_break_space) {
        error.0 += &format!("; line {} has a no-break space where YAML needs a plain one", index + 1);
    }
    match position {
        // A file of JSON may be a single line.
        Some((line, column @ 120..)) => error.within(format_args!("line {line}, column {column}")),
        Some((line, _)) => error.within(format_args!("line {line}")),
        None => error,
    }
}

/// Says what is wrong with one value. The value itself is not quoted, since it may be private.
fn value_problem(error: &Error) -> String {
    let wanted = match error {
        // These come from Muster's own readers.
        Error::Message { msg, .. } => return msg.clone(),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => expected,
        Error::Unexpected { expected, .. } if expected.contains("map") => "a map",
        Error::Unexpected { expected, .. } if expected.contains("seq") => "a list",
        Error::Unexpected { .. } => "a single value",
        Error::InvalidScalar { ty: "boolean", .. } | Error::InvalidBooleanStrict { .. } => "true or false",
        Error::InvalidScalar { .. } | Error::NonFiniteFloat { .. } | Error::FloatUnderflow { .. } => {
            "a number within range, or else in quotes"
        }
        Error::NullIntoString { .. } => "a text, and not empty",
        Error::QuotingRequired { .. } => "in quotes",
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "a map or a list of maps, to be merged",
        Error::UnknownAnchor { .. } => {
            return "no anchor before it has the alias's name; a text that starts with * needs quotes".into();
        }
        Error::UnsupportedTag { .. } => return "its tag is unknown; a text that starts with ! needs quotes".into(),
        _ => return "it cannot be read here".into(),
    };
    format!("it must be {wanted}")
}

/// Guesses at the mistake behind the parser's complaint about a line.
fn syntax_advice(complaint: &str, line: &str, text: &str) -> &'static str {
    let is_about = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
    if line.starts_with("```") {
        "remove the lines with ```"
    } else if text.lines().any(|line| line.trim_start().starts_with("//")) {
        "a comment starts with #, and not with //"
    } else if is_about(&["tab"]) || line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, and not with tabs"
    } else if is_about(&["escape"]) {
        "a backslash between double quotes must be doubled"
    } else if is_about(&["quote"]) {
        "a quotation mark here is not closed, or text follows the closing one"
    } else if is_about(&["flow", "bracket"]) {
        "a bracket is not closed, or a comma is missing"
    } else if is_about(&["anchor", "alias"]) {
        "a text that starts with * or & needs quotes"
    } else if is_about(&["mapping values"]) {
        "check the indentation, and put quotes around a text that has \": \""
    } else {
        "check the indentation, the colons and the quotes of this line and the one before"
    }
}
