//! How commands print.
//!
//! A [`Printer`] writes results to standard output, in the format that `--output` asks for. A list is described by its
//! [`TableColumn`]s. Everything that is not a result goes to standard error: remarks through [`print_note`], and
//! progress through a [`ProgressDisplay`].

pub mod data_file;
mod printer;
mod stderr;
mod table;

pub use printer::{ListPage, OutputFormat, Printer, StdoutClosed, ignore_closed_stdout};
pub use stderr::{ProgressDisplay, print_note};
pub use table::{TableColumn, format_timestamp, side_by_side, table_rows, to_aligned_text};
