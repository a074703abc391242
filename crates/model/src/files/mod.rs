//! Reads the YAML, JSON and CSV files that people write, in the encodings in which editors and spreadsheets save them.
//! The caller does the I/O, and passes the bytes.
//!
//! Start at [`parse_all`], which reads protobuf messages from YAML or JSON. [`table`] reads CSV, and [`nodes`] reads a
//! list of nodes in either form. [`outline`] finds the line of a field, and `yaml_errors` words what is wrong.

pub mod nodes;
pub mod outline;
pub mod table;
mod yaml_errors;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use muster_proto::json::Parsed;
use prost::Name;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Invalid, require};

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// The most values in a file. The YAML library's own limits are sized for configuration, and not for 100,000 jobs.
const MAX_FILE_VALUES: usize = 25_000_000;

// The limits for the body of a request.
const MAX_BODY_VALUES: usize = 100_000;
const MAX_BODY_TEXT_BYTES: usize = 4 << 20;

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    require!(bytes.len() <= MAX_FILE_BYTES, "the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [_, 0, ..] => (UTF_16LE, 0),
        [0, _, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let (text, has_errors) = encoding.decode_without_bom_handling(&bytes[bom_length..]);
    if has_errors {
        let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
        return Err(Invalid(format!("line {line} is not valid {}; save the file as UTF-8", encoding.name())));
    }
    Ok(text)
}

/// Parses each document of a YAML or JSON file as the protobuf message `M`. Empty documents are left out.
pub fn parse_all<M: Name + Default>(bytes: &[u8]) -> Result<Vec<M>, Invalid> {
    Ok(documents::<Parsed<M>>(bytes)?.into_iter().map(|parsed| parsed.0).collect())
}

/// Parses each document of a small file whose schema is not known yet.
pub fn parse_values(bytes: &[u8]) -> Result<Vec<Value>, Invalid> {
    documents(bytes)
}

/// Parses each document of a request's body, under tighter limits, since anybody may have sent it. Each value takes a
/// few hundred bytes once it is read, and a YAML alias counts as all that it stands for.
pub fn parse_request_body(bytes: &[u8]) -> Result<Vec<Value>, Invalid> {
    documents_within(bytes, MAX_BODY_VALUES, MAX_BODY_TEXT_BYTES)
}

/// Applies the limit of [`parse_request_body`] to JSON that another parser will read. The values are counted in the
/// text, where a comma inside a string counts too.
pub fn check_json_size(bytes: &[u8]) -> Result<(), Invalid> {
    let values = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    require!(values <= MAX_BODY_VALUES, "the body has {values} values; the limit is {MAX_BODY_VALUES}");
    Ok(())
}

/// Parses each document of a YAML or JSON file as any type that serde can read.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Invalid> {
    documents_within(bytes, MAX_FILE_VALUES, MAX_FILE_BYTES)
}

fn documents_within<T: DeserializeOwned>(
    bytes: &[u8],
    max_values: usize,
    max_text_bytes: usize,
) -> Result<Vec<T>, Invalid> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Kubernetes reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_events: 2 * max_values,
            max_nodes: max_values,
            max_aliases: 1_000_000,
            max_documents: 100_000,
            max_merge_keys: 1_000_000,
            max_total_scalar_bytes: max_text_bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    let text = decode(bytes)?;
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| yaml_errors::explain(&error, &text))
}

/// Parses a file that must have exactly one document, as the protobuf message `M`.
pub fn parse_one<M: Name + Default>(bytes: &[u8]) -> Result<M, Invalid> {
    let mut documents = parse_all(bytes)?;
    require!(!documents.is_empty(), "the file is empty");
    require!(documents.len() == 1, "the file has {} documents, but must have one", documents.len());
    Ok(documents.remove(0))
}
