//! Kubernetes' label and field selectors, by which a list or a watch picks objects, and a Deployment its pods.

use std::collections::BTreeMap;

use muster_model::{Invalid, excerpt, require};
use muster_proto::meta::LabelSelector;
use serde_json::Value;

use crate::names::{check_label_key, check_label_value};

const MAX_SELECTOR_BYTES: usize = 16 << 10;
const SELECTABLE_FIELDS: [&str; 4] = ["metadata.name", "metadata.namespace", "spec.nodeName", "status.phase"];

/// Terms on labels and on fields, all of which must hold. The default has none, and so selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    labels: Vec<SelectorTerm>,
    fields: Vec<SelectorTerm>,
}

/// One test of a label or a field: that it is there, with one of `values`.
#[derive(Clone, Debug)]
struct SelectorTerm {
    key: String,
    /// The values that pass, or `None` if any value does.
    values: Option<Vec<String>>,
    /// Whether the term holds exactly where that test fails.
    is_negated: bool,
}

impl SelectorTerm {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = |value| self.values.as_ref().is_none_or(|values| values.iter().any(|listed| listed == value));
        value.is_some_and(is_listed) != self.is_negated
    }

    /// Parses `key=value`, `key==value` or `key!=value`.
    fn parse_comparison(text: &str) -> Option<Self> {
        let operator = ["!=", "==", "="].into_iter().find(|operator| text.contains(operator))?;
        let (key, value) = text.split_once(operator)?;
        Some(Self { key: key.trim().into(), values: Some(vec![value.trim().into()]), is_negated: operator == "!=" })
    }

    /// Parses a comparison, `key in (a, b)`, `key notin (a, b)`, `key` or `!key`.
    fn parse_label(text: &str) -> Result<Self, Invalid> {
        let term = if let Some((head, list)) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            let (key, operator) = head.trim().rsplit_once(char::is_whitespace).unwrap_or_default();
            require!(matches!(operator, "in" | "notin"), "a list of values must follow \"in\" or \"notin\"");
            let values = Some(list.split(',').map(|value| value.trim().to_owned()).collect());
            Self { key: key.trim().into(), values, is_negated: operator == "notin" }
        } else {
            let key = text.strip_prefix('!').unwrap_or(text).trim().into();
            Self::parse_comparison(text).unwrap_or(Self { key, values: None, is_negated: text.starts_with('!') })
        };
        check_label_key(&term.key)?;
        term.values.iter().flatten().try_for_each(|value| check_label_value(value))?;
        Ok(term)
    }

    fn parse_field(text: &str) -> Result<Self, Invalid> {
        let term = Self::parse_comparison(text).ok_or_else(|| Invalid("it needs =, == or !=".into()))?;
        require!(
            SELECTABLE_FIELDS.contains(&&*term.key),
            "the fields that can be selected on are {}",
            SELECTABLE_FIELDS.join(", ")
        );
        Ok(term)
    }
}

impl Selector {
    /// Parses the query parameters `labelSelector` and `fieldSelector`. Either may be empty.
    pub fn parse(labels: &str, fields: &str) -> Result<Self, Invalid> {
        Ok(Self {
            labels: parse_terms("labelSelector", labels, SelectorTerm::parse_label)?,
            fields: parse_terms("fieldSelector", fields, SelectorTerm::parse_field)?,
        })
    }

    /// Converts the form of a selector that manifests have.
    pub(crate) fn from_label_selector(selector: &LabelSelector) -> Result<Self, Invalid> {
        let equal = |(key, value): (&String, &String)| SelectorTerm {
            key: key.clone(),
            values: Some(vec![value.clone()]),
            is_negated: false,
        };
        let mut labels: Vec<_> = selector.match_labels.iter().map(equal).collect();
        for expression in &selector.match_expressions {
            let operator = expression.operator();
            let values = match operator {
                "In" | "NotIn" => Some(expression.values.clone()),
                "Exists" | "DoesNotExist" => None,
                _ => return Err(Invalid(format!("{:?} is no operator of a selector", excerpt(operator)))),
            };
            let is_negated = matches!(operator, "NotIn" | "DoesNotExist");
            labels.push(SelectorTerm { key: expression.key().into(), values, is_negated });
        }
        Ok(Self { labels, fields: Vec::new() })
    }

    /// Returns every value that the selector names for the label `key`, whether to select or to exclude it.
    pub(crate) fn values_of<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a String> {
        self.labels.iter().filter(move |term| term.key == key).flat_map(|term| term.values.iter().flatten())
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    /// Returns whether an object's document is selected. A field that is absent counts as empty.
    pub fn matches(&self, document: &Value) -> bool {
        self.matches_within(document, "")
    }

    /// Like [`Self::matches`], but passes over the terms on fields outside `metadata`.
    pub fn matches_metadata(&self, document: &Value) -> bool {
        self.matches_within(document, "metadata.")
    }

    fn matches_within(&self, document: &Value, prefix: &str) -> bool {
        let field = |path: &str| path.split('.').fold(document, |value, key| &value[key]).as_str().or(Some(""));
        self.labels.iter().all(|term| term.holds(document["metadata"]["labels"][&term.key].as_str()))
            && self.fields.iter().all(|term| !term.key.starts_with(prefix) || term.holds(field(&term.key)))
    }

    /// Returns whether the terms on the labels in `keys` hold.
    pub fn matches_labels_among(&self, labels: &BTreeMap<String, String>, keys: &[&str]) -> bool {
        let mut terms = self.labels.iter().filter(|term| keys.contains(&&*term.key));
        terms.all(|term| term.holds(labels.get(&term.key).map(String::as_str)))
    }

    pub(crate) fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|term| term.holds(labels.get(&term.key).map(String::as_str)))
    }
}

/// Splits a selector at the commas outside parentheses, and parses each term. `what` names it in an error.
fn parse_terms(
    what: &str,
    text: &str,
    parse: fn(&str) -> Result<SelectorTerm, Invalid>,
) -> Result<Vec<SelectorTerm>, Invalid> {
    require!(
        text.len() <= MAX_SELECTOR_BYTES,
        "the {what} has {} bytes; the limit is {MAX_SELECTOR_BYTES}",
        text.len()
    );
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut is_in_list = false;
    let parts = text.split(|letter| {
        is_in_list = letter == '(' || (is_in_list && letter != ')');
        letter == ',' && !is_in_list
    });
    parts
        .map(|part| parse(part.trim()).map_err(|error| error.within(format_args!("{what} {:?}", excerpt(part)))))
        .collect()
}
