//! Walks over the fields of an encoded protobuf message without decoding their values.

use prost::encoding::{self, DecodeContext, WireType};

/// Returns the message with each inner message whose field number is in `tags` replaced by what `change` gives. Where
/// `change` gives `None`, the field is left out.
pub(crate) fn rewrite(message: &[u8], tags: &[u32], change: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut rewritten = Vec::with_capacity(message.len());
    for field in fields(message) {
        if !tags.contains(&field.tag) {
            rewritten.extend_from_slice(field.whole);
        } else if let Some(inner) = change(field.payload) {
            encoding::bytes::encode(field.tag, &inner, &mut rewritten);
        }
    }
    rewritten
}

/// Counts how often an encoded message has a field. This allocates nothing, so a limit can be checked before decoding.
pub fn count_field(message: &[u8], tag: u32) -> usize {
    fields(message).filter(|field| field.tag == tag).count()
}

/// Returns the fields of an encoded message in order, up to the first one that is malformed.
#[inline]
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        // Reading past the end would give the same answer, but only after making an error.
        if rest.is_empty() {
            return None;
        }
        let start = rest;
        let (tag, wire_type) = encoding::decode_key(&mut rest).ok()?;
        let is_delimited = wire_type == WireType::LengthDelimited;
        let payload = if is_delimited {
            let length = encoding::decode_varint(&mut rest).ok()?;
            rest.split_off(..usize::try_from(length).ok()?)?
        } else {
            let value = rest;
            encoding::skip_field(wire_type, tag, &mut rest, DecodeContext::default()).ok()?;
            &value[..value.len() - rest.len()]
        };
        let whole = &start[..start.len() - rest.len()];
        Some(Field { tag, is_delimited, whole, payload })
    })
}

/// One field of an encoded message.
pub struct Field<'a> {
    /// The field's number in the schema.
    pub tag: u32,
    /// Whether the value has a length in front, as text, bytes and inner messages do.
    pub is_delimited: bool,
    /// The field's bytes, with its key and length.
    pub(crate) whole: &'a [u8],
    /// The bytes of the value alone.
    pub payload: &'a [u8],
}

/// Appends a field whose value is `payload`, with its key and length.
pub(crate) fn put_delimited(number: u32, payload: &[u8], out: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, out);
    encoding::encode_varint(payload.len() as u64, out);
    out.extend_from_slice(payload);
}
