//! Writes rows to a file of Parquet, CSV or JSON lines, for other programs to read.

use std::fs::Permissions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use muster_model::Time;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use prost_types::Timestamp;
use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use super::table::escape_formulas;

/// Parquet's writer holds so many rows in memory.
const ROW_GROUP_ROWS: usize = 500_000;

#[derive(Clone, Copy)]
pub enum DataFormat {
    Parquet,
    Csv,
    JsonLines,
}

impl DataFormat {
    /// Goes by the file's ending.
    pub fn of(path: &Path) -> Result<Self> {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match ending.to_str() {
            Some("parquet") => Self::Parquet,
            Some("csv") => Self::Csv,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            _ => bail!("the name {} gives no format; end it in .parquet, .csv or .jsonl", path.display()),
        })
    }
}

/// One column of a file that has a row for each `T`. A cell is null if it is `None` or an empty text.
pub struct DataColumn<T> {
    name: &'static str,
    cells: CellSource<T>,
    /// Whether values seldom repeat, so that a dictionary of them would only cost time.
    is_distinct: bool,
}

type CellOf<T, V> = Box<dyn Fn(&T) -> Option<V> + Send>;
type TextOf<T> = Box<dyn Fn(&T) -> Option<&String> + Send>;

enum CellSource<T> {
    Text(TextOf<T>),
    Integer(CellOf<T, i64>),
    Number(CellOf<T, f64>),
    Time(CellOf<T, Timestamp>),
}

impl<T> DataColumn<T> {
    pub fn text(name: &'static str, cell: impl Fn(&T) -> Option<&String> + Send + 'static) -> Self {
        Self { name, cells: CellSource::Text(Box::new(cell)), is_distinct: false }
    }

    /// For text that differs from row to row.
    pub fn id(name: &'static str, cell: impl Fn(&T) -> Option<&String> + Send + 'static) -> Self {
        Self { is_distinct: true, ..Self::text(name, cell) }
    }

    pub fn integer(name: &'static str, cell: impl Fn(&T) -> Option<i64> + Send + 'static) -> Self {
        Self { name, cells: CellSource::Integer(Box::new(cell)), is_distinct: false }
    }

    pub fn number(name: &'static str, cell: impl Fn(&T) -> Option<f64> + Send + 'static) -> Self {
        Self { name, cells: CellSource::Number(Box::new(cell)), is_distinct: false }
    }

    pub fn time(name: &'static str, cell: impl Fn(&T) -> Option<Timestamp> + Send + 'static) -> Self {
        Self { name, cells: CellSource::Time(Box::new(cell)), is_distinct: false }
    }

    fn to_array(&self, rows: &[T]) -> ArrayRef {
        match &self.cells {
            CellSource::Text(cell) => {
                Arc::new(StringArray::from_iter(rows.iter().map(|row| cell(row).filter(|text| !text.is_empty()))))
            }
            CellSource::Integer(cell) => Arc::new(Int64Array::from_iter(rows.iter().map(cell))),
            CellSource::Number(cell) => Arc::new(Float64Array::from_iter(rows.iter().map(cell))),
            CellSource::Time(cell) => {
                let millis = rows.iter().map(|row| cell(row).map(|time| Time::from(time).0));
                Arc::new(TimestampMillisecondArray::from_iter(millis).with_timezone("UTC"))
            }
        }
    }

    fn to_json(&self, row: &T) -> Json {
        match &self.cells {
            CellSource::Text(cell) => json!(cell(row).filter(|text| !text.is_empty())),
            CellSource::Integer(cell) => json!(cell(row)),
            CellSource::Number(cell) => json!(cell(row)),
            CellSource::Time(cell) => {
                let time = cell(row).and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok());
                time.map_or(Json::Null, |time| Json::String(format!("{time:.3}")))
            }
        }
    }
}

/// A file that is being written. It has a temporary name until it is finished, and is deleted if it is dropped.
pub struct DataFile<T> {
    columns: Vec<DataColumn<T>>,
    writer: FormatWriter,
}

enum FormatWriter {
    Parquet(Box<ArrowWriter<NamedTempFile>>),
    Csv(Box<csv::Writer<NamedTempFile>>),
    JsonLines(BufWriter<NamedTempFile>),
}

/// Creates a temporary file that can later be renamed to `path`, with the permissions that any new file would get.
pub fn create_beside(path: &Path) -> Result<NamedTempFile> {
    let create = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        tempfile::Builder::new().prefix(".muster").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
    };
    create().with_context(|| format!("cannot write {}", path.display()))
}

impl<T> DataFile<T> {
    pub fn create(path: &Path, format: DataFormat, columns: Vec<DataColumn<T>>) -> Result<Self> {
        let file = create_beside(path)?;
        let writer = match format {
            DataFormat::Parquet => {
                let mut properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_statistics_enabled(EnabledStatistics::Chunk)
                    .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
                for column in columns.iter().filter(|column| column.is_distinct) {
                    properties = properties.set_column_dictionary_enabled(column.name.into(), false);
                }
                let schema = to_batch(&columns, &[])?.schema();
                FormatWriter::Parquet(Box::new(ArrowWriter::try_new(file, schema, Some(properties.build()))?))
            }
            DataFormat::Csv => {
                let mut writer = csv::Writer::from_writer(file);
                writer.write_record(columns.iter().map(|column| column.name))?;
                FormatWriter::Csv(Box::new(writer))
            }
            DataFormat::JsonLines => FormatWriter::JsonLines(BufWriter::new(file)),
        };
        Ok(Self { columns, writer })
    }

    pub fn write(&mut self, rows: &[T]) -> Result<()> {
        match &mut self.writer {
            FormatWriter::Parquet(writer) => writer.write(&to_batch(&self.columns, rows)?)?,
            FormatWriter::Csv(writer) => {
                for row in rows {
                    writer.write_record(self.columns.iter().map(|column| match column.to_json(row) {
                        Json::Null => String::new(),
                        Json::String(text) => escape_formulas(&text),
                        number => number.to_string(),
                    }))?;
                }
            }
            FormatWriter::JsonLines(writer) => {
                for row in rows {
                    let fields = self.columns.iter().map(|column| (column.name, column.to_json(row)));
                    serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut *writer), fields)?;
                    writer.write_all(b"\n")?;
                }
            }
        }
        Ok(())
    }

    /// Puts the file on disk, and gives it its name.
    pub fn finish(self, path: &Path) -> Result<()> {
        let file = match self.writer {
            FormatWriter::Parquet(writer) => writer.into_inner()?,
            FormatWriter::Csv(writer) => writer.into_inner().map_err(|error| error.into_error())?,
            FormatWriter::JsonLines(writer) => writer.into_inner().map_err(|error| error.into_error())?,
        };
        file.as_file().sync_all()?;
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    }
}

fn to_batch<T>(columns: &[DataColumn<T>], rows: &[T]) -> Result<RecordBatch> {
    let arrays = columns.iter().map(|column| (column.name, column.to_array(rows), true));
    Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
}
