//! Turns results into rows of text, and rows into an aligned table or CSV.

use anyhow::Result;
use muster_client::printable;
use serde_json::Value as Json;

/// One column of a table that has a row for each `T`.
pub struct TableColumn<T> {
    heading: &'static str,
    cell: fn(&T) -> String,
}

impl<T> TableColumn<T> {
    pub const fn new(heading: &'static str, cell: fn(&T) -> String) -> Self {
        Self { heading, cell }
    }
}

/// Returns the row of headings, and then a row for each item.
pub fn table_rows<T>(columns: &[TableColumn<T>], items: &[T]) -> impl Iterator<Item = Vec<String>> {
    let headings = columns.iter().map(|column| column.heading.to_owned()).collect();
    let row = move |item| columns.iter().map(|column| (column.cell)(item)).collect();
    std::iter::once(headings).chain(items.iter().map(row))
}

/// Writes a time in UTC, to the second. An absent time is left blank.
pub fn format_timestamp(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    time.map(|time| time.to_string()).unwrap_or_default()
}

/// Aligns the rows in columns, without borders. Returns `None` if there is no row.
pub fn to_aligned_text(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> Option<String> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    for row in rows {
        table.add_row(row.as_ref().iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    (!table.is_empty()).then(|| table.trim_fmt())
}

pub(super) fn to_csv(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> Result<Vec<u8>> {
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        csv.write_record(row.as_ref().iter().map(|cell| escape_formulas(cell)))?;
    }
    Ok(csv.into_inner()?)
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula, since users choose the names in cells.
/// Some spreadsheets split cells at semicolons, so the text after each semicolon is treated likewise.
pub(super) fn escape_formulas(cell: &str) -> String {
    let escape = |part: &str| {
        let is_formula = part
            .trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    printable(cell).split_inclusive(';').map(escape).collect()
}

/// Returns a row for each field that any of the objects has: its name, and then its value in each object. Fields that
/// are lists are left out.
pub fn side_by_side(objects: &[Json]) -> Vec<Vec<String>> {
    let mut rows = Vec::<Vec<String>>::new();
    for (column, object) in objects.iter().enumerate() {
        let mut fields = Vec::new();
        for (name, value) in object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_array()) {
            flatten(name, value, &mut fields);
        }
        // A field that the earlier objects lack goes right after the field before it.
        let mut next_row = 0;
        for [name, value] in fields {
            let row = rows.iter().position(|row| row[0] == name).unwrap_or_else(|| {
                rows.insert(next_row, [vec![name], vec![String::from("-"); objects.len()]].concat());
                next_row
            });
            rows[row][column + 1] = value;
            next_row = row + 1;
        }
    }
    rows
}

/// Adds a row of a name and a value for each leaf of `value`. Nested fields get names such as `leaders.scheduler`.
pub(super) fn flatten(name: &str, value: &Json, rows: &mut Vec<[String; 2]>) {
    match value {
        Json::Object(fields) => {
            for (key, value) in fields {
                let path = if name.is_empty() { key.clone() } else { format!("{name}.{key}") };
                flatten(&path, value, rows);
            }
        }
        Json::String(text) => rows.push([name.into(), text.clone()]),
        Json::Null => rows.push([name.into(), "-".into()]),
        _ => rows.push([name.into(), value.to_string()]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn figures_stay_in_their_rows_when_an_object_lacks_some() {
        let objects = [json!({"use": {"cpu": 1}, "wait": 2}), json!({"use": {"cpu": 3, "gpu": 4}, "wait": 5})];
        let rows: Vec<_> = side_by_side(&objects).iter().map(|row| row.join(" ")).collect();
        assert_eq!(rows, ["use.cpu 1 3", "use.gpu - 4", "wait 2 5"]);
    }

    #[test]
    fn an_absent_time_is_left_blank() {
        assert_eq!(format_timestamp(None), "");
        assert_eq!(format_timestamp(Some(prost_types::Timestamp { seconds: 60, nanos: 0 })), "1970-01-01T00:01:00Z");
    }
}
