//! Puts the path of the offending field at the start of an error, as in `containers[0].ports[1].hostPort: ...`.
//!
//! A check words its error from the field that it has in hand, and each caller adds the step that led there.

use std::fmt::Display;

use crate::Invalid;

/// Returns a function that puts `parent` before the path with which an error begins.
pub fn under(parent: impl Display) -> impl FnOnce(Invalid) -> Invalid {
    move |Invalid(message)| Invalid(format!("{parent}.{message}"))
}

/// Converts each item of the list in `field`. An error must begin with a path within the item.
pub fn convert_each<'a, T, U>(
    field: &str,
    items: &'a [T],
    mut convert: impl FnMut(&'a T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    let convert_item = |(index, item)| convert(item).map_err(under(format_args!("{field}[{index}]")));
    items.iter().enumerate().map(convert_item).collect()
}
