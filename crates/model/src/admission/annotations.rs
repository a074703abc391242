//! Reads and checks the annotations of a submitted job that Muster acts on. Most of them describe a gang: a group of
//! jobs that start together or not at all.

use std::collections::BTreeMap;

use muster_proto::v1::{Array, Config, GangTerms, Shape};

use crate::command::{self, attachments};
use crate::{Invalid, Time, array, check_name, dependency, excerpt, gang, require, retry, run_options, spec};

const PRICE_BAND: &str = "armadaproject.io/priceBand";

const OWN_PREFIX: &str = "muster/";

/// Every annotation that starts with [`OWN_PREFIX`] and that a job may have.
const OWN_ANNOTATIONS: &[&str] = &[
    array::ANNOTATION,
    array::ENTRIES,
    attachments::ANNOTATION,
    command::ANNOTATION,
    command::DIRECTORY,
    command::UMASK,
    dependency::ANNOTATION,
    gang::PREFERRED_TOPOLOGY,
    gang::REQUIRED_TOPOLOGY,
    gang::TIMEOUT,
    run_options::ATTACHED,
    run_options::SPLIT_OUTPUT,
    run_options::STDERR_FILE,
    run_options::STDIN,
    run_options::STDOUT_FILE,
    run_options::WARNING_SECONDS,
    run_options::WARNING_SIGNAL,
    retry::ANNOTATION,
    spec::HELD,
    spec::NOT_BEFORE,
    spec::REQUEUE_ON_PREEMPTION,
];

type Annotations = BTreeMap<String, String>;

/// Refuses an annotation that looks like one of Muster's own and is none. Whoever mistypes one would otherwise get a
/// job that quietly does something else.
pub fn check_all_known(annotations: &Annotations) -> Result<(), Invalid> {
    let is_own =
        |key: &&String| key.get(..OWN_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(OWN_PREFIX));
    for key in annotations.keys().filter(is_own) {
        require!(
            OWN_ANNOTATIONS.contains(&key.as_str()),
            "the annotation {:?} is unknown; Muster's own are {}",
            excerpt(key),
            OWN_ANNOTATIONS.join(", ")
        );
    }
    Ok(())
}

/// Removes the job's earliest start from its annotations, and returns it.
pub fn take_not_before(annotations: &mut Annotations) -> Result<Option<Time>, Invalid> {
    let Some(text) = annotations.remove(spec::NOT_BEFORE) else { return Ok(None) };
    let time: jiff::Timestamp = text.trim().parse().map_err(|_| {
        let wanted = "a time with its zone, such as 2030-01-31T18:00:00Z";
        Invalid(format!("{} is {:?}; it must be {wanted}", spec::NOT_BEFORE, excerpt(&text)))
    })?;
    // It is rounded up, so that the job never starts early.
    Ok(Some(Time(time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 > 0))))
}

/// Removes from a job's annotations whether it starts on hold, and returns that.
pub fn take_held(annotations: &mut Annotations) -> Result<bool, Invalid> {
    let is_held = read_flag(annotations, spec::HELD)?;
    annotations.remove(spec::HELD);
    Ok(is_held)
}

/// Returns the tasks that the job stands for, if it is an array. Lines and lists are removed from the annotations,
/// since they may be long, and each task's pod would get all of them.
pub fn take_array(annotations: &mut Annotations) -> Result<Option<Array>, Invalid> {
    let entries = annotations.remove(array::ENTRIES);
    let indexes = annotations.get(array::ANNOTATION);
    let array = match (&entries, indexes) {
        (Some(entries), indexes) => array::from_entries(entries, indexes.map_or("", String::as_str))?,
        (None, Some(indexes)) => array::parse(indexes)?,
        (None, None) => return Ok(None),
    };
    if indexes.is_some_and(|indexes| indexes.contains(',')) {
        annotations.remove(array::ANNOTATION);
    }
    Ok(Some(array))
}

/// Checks the retries that a job asks for, and that nothing else about it rules them out.
pub fn check_retries(annotations: &Annotations, is_in_gang: bool) -> Result<(), Invalid> {
    if retry::read_own_retries(annotations)? > 0 {
        require!(!is_in_gang, "a member of a gang cannot have retries, since it would run again without the others");
        let fails_fast = annotations.get(spec::FAIL_FAST).is_some_and(|value| value == "true");
        require!(!fails_fast, "a job cannot have both {} and {}", retry::ANNOTATION, spec::FAIL_FAST);
    }
    Ok(())
}

/// Checks Armada's annotation for market scheduling, so that Muster refuses the same values as Armada does.
pub fn check_price_band(annotations: &Annotations) -> Result<(), Invalid> {
    if let Some(band) = annotations.get(PRICE_BAND) {
        let known = matches!(band.as_bytes(), [b'A'..=b'H' | b'a'..=b'h']);
        require!(known, "{PRICE_BAND} is {:?}; it must be a letter from A to H", excerpt(band));
    }
    Ok(())
}

/// Reads an annotation that is `true` or `false`, in any case. One that is absent is false.
pub fn read_flag(annotations: &Annotations, key: &str) -> Result<bool, Invalid> {
    let text = annotations.get(key).map_or("false", String::as_str);
    text.to_lowercase().parse().map_err(|_| Invalid(format!("{key} is {:?}; it must be true or false", excerpt(text))))
}

/// Returns the terms of the job's gang, or `None` if it is in none. A gang of one is treated as a plain job, unless it
/// has a timeout or is `open`, which means that more members may join later.
///
/// This also writes the gang's defaults into `annotations`. One of them is that a member fails fast: it is not retried,
/// unless it says otherwise.
pub fn read_gang_terms(
    annotations: &mut Annotations,
    shape: &Shape,
    config: &Config,
    open: bool,
) -> Result<Option<GangTerms>, Invalid> {
    let Some(id) = annotations.get(gang::ID).cloned() else { return Ok(None) };
    check_name("gang id", &id)?;
    let cardinality = read_count(annotations, gang::CARDINALITY)?;
    let cardinality = cardinality.ok_or_else(|| Invalid(format!("{} needs {}", gang::ID, gang::CARDINALITY)))?;
    require!(
        cardinality <= gang::MAX_MEMBERS,
        "the gang has {cardinality} members; the limit is {}",
        gang::MAX_MEMBERS
    );
    let minimum = read_count(annotations, gang::MINIMUM)?.unwrap_or(cardinality);
    require!(minimum <= cardinality, "{} is above {}", gang::MINIMUM, gang::CARDINALITY);
    let timeout_seconds = read_count(annotations, gang::TIMEOUT)?.unwrap_or(0);
    if cardinality == 1 && timeout_seconds == 0 && !open {
        return Ok(None);
    }
    let annotation = |key| annotations.get(key).map_or("", String::as_str);
    let uniformity = Some(annotation(gang::UNIFORMITY_LABEL)).filter(|label| !label.is_empty());
    let uniformity = uniformity.unwrap_or(config.default_gang_node_uniformity_label());
    let mut levels = Vec::new();
    add_levels(&mut levels, uniformity.split(',').chain(annotation(gang::REQUIRED_TOPOLOGY).split(',')))?;
    let required_levels = levels.len();
    add_levels(&mut levels, annotation(gang::PREFERRED_TOPOLOGY).split(','))?;
    if !uniformity.is_empty() {
        annotations.insert(gang::UNIFORMITY_LABEL.into(), uniformity.to_owned());
    }
    annotations.entry(spec::FAIL_FAST.into()).or_insert_with(|| "true".into());
    Ok(Some(GangTerms {
        id,
        cardinality,
        minimum,
        priority_class: shape.priority_class.clone(),
        preferred_topology: levels.split_off(required_levels),
        required_topology: levels,
        timeout_seconds,
        requeue_on_preemption: shape.requeue_on_preemption,
        open,
    }))
}

/// Appends the node labels that are not yet among `levels`. Each level is a label, such as a rack's, whose value the
/// gang's nodes are to share.
fn add_levels<'a>(levels: &mut Vec<String>, labels: impl Iterator<Item = &'a str>) -> Result<(), Invalid> {
    for label in labels.map(str::trim).filter(|label| !label.is_empty()) {
        check_name("topology label", label)?;
        if !levels.iter().any(|level| level == label) {
            levels.push(label.to_owned());
        }
        require!(levels.len() <= gang::MAX_LEVELS, "the gang has more than {} topology levels", gang::MAX_LEVELS);
    }
    Ok(())
}

/// Reads an annotation that is a whole number from 1.
fn read_count(annotations: &Annotations, key: &str) -> Result<Option<u32>, Invalid> {
    let parse = |text: &String| {
        let count = text.parse().ok().filter(|&count| count >= 1);
        count.ok_or_else(|| Invalid(format!("{key} is {:?}; it must be a whole number from 1", excerpt(text))))
    };
    annotations.get(key).map(parse).transpose()
}
