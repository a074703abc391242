//! How a line of the log is written.

use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{self, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for LogFormat {
    fn format_event(&self, context: &FmtContext<S, N>, writer: Writer, event: &Event) -> std::fmt::Result {
        match self {
            Self::Text => format::format().with_target(false).format_event(context, writer, event),
            // Spans' fields are kept as text, which this format cannot take in.
            Self::Json => (format::format().json().flatten_event(true).with_current_span(false).with_span_list(false))
                .format_event(context, writer, event),
        }
    }
}
