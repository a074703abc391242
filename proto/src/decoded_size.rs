//! Limits the memory that a message may take once it is decoded, which is called its weight here.
//!
//! Two bytes of protobuf can stand for hundreds in memory, so a limit on the encoded size is not enough. The weight is
//! estimated from the encoded bytes, before anything is allocated.

use prost_reflect::MessageDescriptor;

use crate::encoded_fields::fields;

/// A message of up to this size cannot pass the limit, so it is not weighed.
const UNWEIGHED_BYTES: usize = 512 << 10;
const MAX_WEIGHT: usize = 256 << 20;

/// This is roughly the memory that a string or a map's entry takes beyond its content.
const PART_WEIGHT: usize = 64;
/// This is roughly the memory that one item in a list of messages takes.
const ITEM_WEIGHT: usize = 320;

/// prost refuses a message that is nested deeper, so the estimate can stop here.
const MAX_DEPTH: u32 = 100;

#[derive(Debug, thiserror::Error)]
#[error("the message has so many parts that it would take over {} MiB of memory, which is the limit", MAX_WEIGHT >> 20)]
pub struct TooHeavy;

/// Fails if the encoded message would take too much memory. `descriptor` is called only for a large message.
pub fn check_weight(descriptor: impl FnOnce() -> Option<MessageDescriptor>, message: &[u8]) -> Result<(), TooHeavy> {
    let Some(descriptor) = (message.len() > UNWEIGHED_BYTES).then(descriptor).flatten() else { return Ok(()) };
    Scale { room: MAX_WEIGHT, kinds: vec![(descriptor, Vec::new())] }.weigh(0, message, 0)
}

struct Scale {
    /// How much more the message may weigh.
    room: usize,
    /// Each kind of message that has been met, with its fields that have been. Asking a descriptor costs as much as
    /// decoding, and a large message repeats a few kinds.
    kinds: Vec<(MessageDescriptor, Vec<FieldWeight>)>,
}

#[derive(Clone, Copy)]
struct FieldWeight {
    tag: u32,
    weight: usize,
    /// If the value is a message that counts too, this is its index in [`Scale::kinds`].
    inner: Option<usize>,
}

impl Scale {
    /// Takes the weight of a message of this kind off the room.
    fn weigh(&mut self, kind: usize, message: &[u8], depth: u32) -> Result<(), TooHeavy> {
        for part in fields(message).filter(|part| part.is_delimited) {
            let known = self.kinds[kind].1.iter().find(|field| field.tag == part.tag).copied();
            let Some(field) = known.or_else(|| self.learn_field(kind, part.tag)) else { continue };
            self.room = self.room.checked_sub(field.weight).ok_or(TooHeavy)?;
            if let Some(inner) = field.inner.filter(|_| depth < MAX_DEPTH) {
                self.weigh(inner, part.payload, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the kind has no such field.
    #[cold]
    fn learn_field(&mut self, kind: usize, tag: u32) -> Option<FieldWeight> {
        let descriptor = &self.kinds[kind].0;
        let field = descriptor.get_field(tag)?;
        let inner = field.kind().as_message().cloned();
        let weight = match inner {
            _ if descriptor.is_map_entry() => 0,
            Some(_) if field.is_list() => ITEM_WEIGHT,
            _ => PART_WEIGHT,
        };
        // A pod stays encoded until its size has been checked.
        let inner = inner.filter(|inner| inner.full_name() != "k8s.io.api.core.v1.PodSpec").map(|inner| {
            self.kinds.iter().position(|(known, _)| *known == inner).unwrap_or_else(|| {
                self.kinds.push((inner, Vec::new()));
                self.kinds.len() - 1
            })
        });
        let learnt = FieldWeight { tag, weight, inner };
        self.kinds[kind].1.push(learnt);
        Some(learnt)
    }
}
