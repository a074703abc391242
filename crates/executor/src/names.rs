//! Kubernetes' rules for short names, and how a text that breaks them is made to fit.

const MAX_NAME_BYTES: usize = 63;
const LABEL_SEPARATORS: &[u8] = b"-_.";

/// So many hexadecimal digits of a hash keep apart the texts that give the same readable part.
const HASH_DIGITS: usize = 16;

pub fn is_label_value(text: &str) -> bool {
    is_short_name(text, LABEL_SEPARATORS)
}

pub fn is_namespace_name(text: &str) -> bool {
    is_short_name(text, b"-")
}

/// Returns the text if a label can have it as its value. Any other text gives its letters and digits, and a hash.
pub fn to_label_value(text: &str) -> String {
    if is_label_value(text) {
        return text.into();
    }
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut value: String = words.flat_map(|word| [word, "-"]).collect();
    value.truncate(MAX_NAME_BYTES - HASH_DIGITS);
    value + &blake3::hash(text.as_bytes()).to_hex()[..HASH_DIGITS]
}

/// Returns whether the text is up to 63 letters and digits, with `separators` allowed between them.
fn is_short_name(text: &str, separators: &[u8]) -> bool {
    let is_alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || separators.contains(&byte))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_text_gives_a_label_value_of_its_own() {
        let long = "x".repeat(200);
        let texts = ["team-a", "team a", "team/a", "-team-a", "é", "数据", &long, &long[1..]];
        let values = BTreeSet::from(texts.map(to_label_value));
        assert!(values.len() == texts.len() && values.iter().all(|value| is_label_value(value)), "{values:?}");
        assert!(values.contains("team-a") && to_label_value("team a").starts_with("team-a-"));
    }
}
