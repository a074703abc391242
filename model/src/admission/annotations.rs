//! The annotations that Armada gives a meaning.

use std::collections::BTreeMap;

use crate::{Invalid, excerpt, require, spec};

const GANG_ID: &str = "armadaproject.io/gangId";
const GANG_CARDINALITY: &str = "armadaproject.io/gangCardinality";
const GANG_MINIMUM_CARDINALITY: &str = "armadaproject.io/gangMinimumCardinality";
const GANG_UNIFORMITY_LABEL: &str = "armadaproject.io/gangNodeUniformityLabel";
const PRICE_BAND: &str = "armadaproject.io/priceBand";

type Annotations = BTreeMap<String, String>;

pub fn check_price_band(annotations: &Annotations) -> Result<(), Invalid> {
    if let Some(band) = annotations.get(PRICE_BAND) {
        let known = matches!(band.as_bytes(), [b'A'..=b'H' | b'a'..=b'h']);
        require!(known, "{PRICE_BAND} is {:?}; it must be a letter from A to H", excerpt(band));
    }
    Ok(())
}

/// The gangs of one request, whose members must agree.
#[derive(Default)]
pub struct Gangs(BTreeMap<String, Terms>);

#[derive(Clone, PartialEq)]
struct Terms {
    cardinality: u32,
    minimum: u32,
    priority_class: String,
    uniformity_label: String,
}

impl Gangs {
    pub fn add(&mut self, annotations: &mut Annotations, priority_class: &str) -> Result<(), Invalid> {
        let Some(id) = annotations.get(GANG_ID) else { return Ok(()) };
        require!(!id.is_empty(), "{GANG_ID} is empty");
        let cardinality = count(annotations, GANG_CARDINALITY)?;
        let cardinality = cardinality.ok_or_else(|| Invalid(format!("{GANG_ID} needs {GANG_CARDINALITY}")))?;
        let minimum = count(annotations, GANG_MINIMUM_CARDINALITY)?.unwrap_or(cardinality);
        require!(minimum <= cardinality, "{GANG_MINIMUM_CARDINALITY} is above {GANG_CARDINALITY}");
        let terms = Terms {
            cardinality,
            minimum,
            priority_class: priority_class.to_owned(),
            uniformity_label: annotations.get(GANG_UNIFORMITY_LABEL).cloned().unwrap_or_default(),
        };
        require!(
            *self.0.entry(id.clone()).or_insert_with(|| terms.clone()) == terms,
            "the members of gang {:?} differ in cardinality, priority class or uniformity label",
            excerpt(id)
        );
        if cardinality > 1 {
            annotations.entry(spec::FAIL_FAST.into()).or_insert_with(|| "true".into());
        }
        Ok(())
    }
}

fn count(annotations: &Annotations, key: &str) -> Result<Option<u32>, Invalid> {
    let parse = |text: &String| {
        let count = text.parse().ok().filter(|&count| count >= 1);
        count.ok_or_else(|| Invalid(format!("{key} is {:?}; it must be a whole number from 1", excerpt(text))))
    };
    annotations.get(key).map(parse).transpose()
}
