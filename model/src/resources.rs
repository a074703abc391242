//! Amounts of named resources.

use std::collections::BTreeMap;

use muster_proto::Quantity;

use crate::{Invalid, excerpt, quantity};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const STORAGE: &str = "ephemeral-storage";
pub const GPU: &str = "nvidia.com/gpu";
pub const PODS: &str = "pods";

/// Thousandths by resource name. An absent resource is zero.
pub type Amounts = BTreeMap<String, i64>;

/// Kubernetes quantities by resource name.
pub type Quantities = BTreeMap<String, Quantity>;

pub fn requests_from(quantities: &Quantities) -> Result<Amounts, Invalid> {
    parse_all(quantities, quantity::parse_request)
}

pub fn capacity_from(quantities: &Quantities) -> Result<Amounts, Invalid> {
    parse_all(quantities, quantity::parse_capacity)
}

fn parse_all(quantities: &Quantities, parse: fn(&str) -> Result<i64, Invalid>) -> Result<Amounts, Invalid> {
    (quantities.iter())
        .map(|(name, text)| Ok((name.clone(), parse(text.string()).map_err(|error| error.within(excerpt(name)))?)))
        .collect()
}

pub fn to_quantities(amounts: &Amounts) -> Quantities {
    amounts.iter().map(|(name, &amount)| (name.clone(), Quantity { string: Some(quantity::format(amount)) })).collect()
}

pub fn amount(amounts: &Amounts, name: &str) -> i64 {
    amounts.get(name).copied().unwrap_or(0)
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    for (name, &amount) in more {
        match total.get_mut(name) {
            Some(sum) => *sum = sum.saturating_add(amount),
            None => drop(total.insert(name.clone(), amount)),
        }
    }
}

/// Stops at zero.
pub fn subtract(total: &mut Amounts, less: &Amounts) {
    for (name, &amount) in less {
        if let Some(rest) = total.get_mut(name) {
            *rest = rest.saturating_sub(amount).max(0);
        }
    }
}

pub fn fits(request: &Amounts, used: &Amounts, capacity: &Amounts) -> bool {
    request.iter().all(|(name, &wanted)| wanted <= amount(capacity, name) - amount(used, name))
}
