//! Amounts of named resources, such as what a job requests or what a node has, and the arithmetic on them. An amount is
//! a whole number of thousandths of a core, a byte or a device.

use std::collections::BTreeMap;

use muster_proto::Quantity;

use crate::{Invalid, excerpt, quantity};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const STORAGE: &str = "ephemeral-storage";
pub const GPU: &str = "nvidia.com/gpu";
/// The number of pods that a node may run.
pub const PODS: &str = "pods";

/// Thousandths, by the resource's name. A resource that is absent counts as zero.
pub type Amounts = BTreeMap<String, i64>;

/// Kubernetes quantities as they were written, such as `500m`, by the resource's name.
pub type Quantities = BTreeMap<String, Quantity>;

/// Parses what a job asks for, rounding up.
pub fn requests_from(quantities: &Quantities) -> Result<Amounts, Invalid> {
    parse_all(quantities, quantity::parse_request)
}

/// Parses what a node offers, rounding down.
pub fn capacity_from(quantities: &Quantities) -> Result<Amounts, Invalid> {
    parse_all(quantities, quantity::parse_capacity)
}

fn parse_all(quantities: &Quantities, parse: fn(&str) -> Result<i64, Invalid>) -> Result<Amounts, Invalid> {
    let mut amounts = Amounts::new();
    for (name, text) in quantities {
        let amount = parse(text.string()).map_err(|error| error.within(excerpt(name)))?;
        amounts.insert(name.clone(), amount);
    }
    Ok(amounts)
}

pub fn to_quantities(amounts: &Amounts) -> Quantities {
    amounts.iter().map(|(name, &amount)| (name.clone(), Quantity { string: Some(quantity::format(amount)) })).collect()
}

pub fn amount(amounts: &Amounts, name: &str) -> i64 {
    amounts.get(name).copied().unwrap_or(0)
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    for (name, &amount) in more {
        // The entry API would clone the name even when it is already there.
        if let Some(sum) = total.get_mut(name) {
            *sum = sum.saturating_add(amount);
        } else {
            total.insert(name.clone(), amount);
        }
    }
}

/// Takes `less` away from `total`. No amount goes below zero.
pub fn subtract(total: &mut Amounts, less: &Amounts) {
    for (name, &amount) in less {
        if let Some(rest) = total.get_mut(name) {
            *rest = rest.saturating_sub(amount).max(0);
        }
    }
}

/// Returns whether `request` fits into what is left of `capacity` beside `used`.
pub fn fits(request: &Amounts, used: &Amounts, capacity: &Amounts) -> bool {
    request.iter().all(|(name, &wanted)| wanted <= amount(capacity, name) - amount(used, name))
}

/// Adds up what a pod needs of a node, by Kubernetes' rule.
///
/// Init containers run one at a time, before the main containers, so the pod needs the larger of the two. A sidecar is
/// an init container that keeps running, so it counts beside the main containers and beside each later init container.
#[derive(Default)]
pub struct PodTotal {
    main: Amounts,
    sidecars: Amounts,
    /// The most that is needed while any one init container runs.
    init_peak: Amounts,
}

impl PodTotal {
    pub fn add_main(&mut self, amounts: &Amounts) {
        add(&mut self.main, amounts);
    }

    /// Adds an init container. They must be added in the order that the pod has them in.
    pub fn add_init(&mut self, mut amounts: Amounts, is_sidecar: bool) {
        if is_sidecar {
            return add(&mut self.sidecars, &amounts);
        }
        // A resource that only the sidecars ask for can be skipped here, since it is counted with the main containers.
        for (name, own) in &mut amounts {
            *own = own.saturating_add(amount(&self.sidecars, name));
        }
        raise(&mut self.init_peak, amounts);
    }

    /// Returns the pod's total, without the resources of which it needs nothing.
    pub fn amounts(mut self) -> Amounts {
        add(&mut self.main, &self.sidecars);
        raise(&mut self.main, self.init_peak);
        self.main.retain(|_, amount| *amount > 0);
        self.main
    }
}

/// Raises each amount in `peak` to the one in `amounts`, where that is greater.
pub fn raise(peak: &mut Amounts, amounts: Amounts) {
    for (name, amount) in amounts {
        let highest = peak.entry(name).or_default();
        *highest = amount.max(*highest);
    }
}
