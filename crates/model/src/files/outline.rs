//! Says where in a YAML or JSON file each field is, so that a message can give both a field's path and its line.
//!
//! A path is written as Kubernetes writes it, such as `spec.containers[0].image`.

use std::cmp::Reverse;
use std::ops::ControlFlow::{self, Break, Continue};

use serde_saphyr::granit_parser::{Event, Parser};

use crate::excerpt;

/// A line and a column, both from 1.
pub type TextPosition = (usize, usize);

/// The lines of one document's fields.
#[derive(Debug, Default)]
pub struct Outline {
    /// In the order of the text. The first is the document itself, whose path is empty.
    lines: Vec<(String, usize)>,
}

impl Outline {
    /// Returns an outline for each document that is not empty.
    pub fn of_documents(text: &str) -> Vec<Self> {
        let mut outlines = Vec::<Self>::new();
        for_each_field(text, |path, (line, _)| {
            outlines.extend(path.is_none().then(Self::default));
            if let Some(outline) = outlines.last_mut() {
                outline.lines.push((path.unwrap_or_default().into(), line));
            }
            Continue(())
        });
        outlines
    }

    /// Returns an outline for each item of the list in a top-level field.
    pub fn items_of(&self, field: &str) -> Vec<Self> {
        let mut items = Vec::<Self>::new();
        for (path, line) in &self.lines {
            let Some((_, rest)) = path.strip_prefix(field).and_then(|rest| rest.strip_prefix('[')?.split_once(']'))
            else {
                continue;
            };
            items.extend(rest.is_empty().then(Self::default));
            if let Some(item) = items.last_mut() {
                item.lines.push((rest.trim_start_matches('.').into(), *line));
            }
        }
        items
    }

    /// Returns the line of the field that a message names first. For a field that is missing, or that comes from an
    /// alias, that is the line of the nearest field around it. If the message names none, it is the document's line.
    pub fn line_for(&self, message: &str) -> Option<usize> {
        let message = message.replace("[\"", ".").replace("\"]", "");
        let rank = |(path, line): &(String, usize)| {
            let by_key = prefixed_key(path).and_then(|key| message.find(&format!("{key:?}")));
            let offset = by_key.or_else(|| find_path(&message, path))?;
            let is_nested = path.contains('.');
            Some((by_key.is_some(), is_nested, Reverse(offset), path.len(), Reverse(*line)))
        };
        let named = self.lines.iter().skip(1).filter_map(rank).max();
        named.map(|(.., Reverse(line))| line).or(self.lines.first().map(|(_, line)| *line))
    }
}

/// A message may name a label or an annotation by its key alone, which says more than any path beside it.
fn prefixed_key(path: &str) -> Option<&str> {
    let (_, key) = path.rsplit_once(".annotations.").or(path.rsplit_once(".labels."))?;
    key.contains('/').then_some(key)
}

/// Returns where the message has this path, or one that goes on from it.
fn find_path(message: &str, path: &str) -> Option<usize> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "-_/".contains(letter);
    let stands_alone = |&start: &usize| {
        !message[..start].ends_with(|letter| is_in_word(letter) || letter == '.')
            && !message[start + path.len()..].starts_with(is_in_word)
    };
    message.match_indices(path).map(|(start, _)| start).find(stands_alone)
}

/// Returns the path of the last field that starts at or before a position. It is empty outside any field.
pub(super) fn path_at(text: &str, wanted: TextPosition) -> String {
    let mut found = String::new();
    for_each_field(text, |path, position| {
        if position > wanted {
            return Break(());
        }
        path.unwrap_or_default().clone_into(&mut found);
        Continue(())
    });
    found
}

/// A map or a list whose end has not come yet.
struct OpenCollection {
    /// The length of its path.
    path_length: usize,
    is_map: bool,
    /// How many keys and values, or items, it has had so far.
    count: usize,
}

/// Visits each key and each item of a list, up to any error in the text. A document's start is visited without a path.
fn for_each_field(text: &str, mut visit: impl FnMut(Option<&str>, TextPosition) -> ControlFlow<()>) {
    let mut path = String::new();
    let mut open = Vec::<OpenCollection>::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let scalar = match &event {
            Event::Scalar { value, .. } => Some(&**value),
            Event::MappingStart { .. } | Event::SequenceStart { .. } | Event::Alias { .. } => None,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        let position = (span.start.line(), span.start.col() + 1);
        let flow = match open.last_mut() {
            None if matches!(scalar, Some("" | "~" | "null" | "Null" | "NULL")) => Continue(()),
            None => {
                path.clear();
                visit(None, position)
            }
            Some(parent) if parent.is_map && parent.count % 2 == 1 => Continue(()),
            Some(parent) => {
                path.truncate(parent.path_length);
                if parent.is_map {
                    path.extend([if path.is_empty() { "" } else { "." }, excerpt(scalar.unwrap_or("?"))]);
                } else {
                    path += &format!("[{}]", parent.count);
                }
                visit(Some(&path), position)
            }
        };
        if flow.is_break() {
            return;
        }
        if let Some(parent) = open.last_mut() {
            parent.count += 1;
        }
        if matches!(event, Event::MappingStart { .. } | Event::SequenceStart { .. }) {
            let is_map = matches!(event, Event::MappingStart { .. });
            open.push(OpenCollection { path_length: path.len(), is_map, count: 0 });
        }
    }
}
