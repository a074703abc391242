//! Amounts of resources, such as CPU and memory, by the resource's index. All amounts are in thousandths of a unit.

use muster_model::resources::{CPU, GPU, MEMORY};
use smallvec::SmallVec;

use crate::indexes::ResourceIndex;

/// The resources that order nodes from full to empty, most significant first. They always have the indexes 0 to 2.
/// Other indexes depend on what the view met first, so nothing may be decided by their order.
pub const PRIMARY_RESOURCES: [&str; 3] = [GPU, CPU, MEMORY];
pub const GPU_INDEX: ResourceIndex = 0;

/// An amount of each of the [`PRIMARY_RESOURCES`]: GPU, CPU and memory.
pub type PrimaryAmounts = [i64; 3];

/// The non-zero amounts of a request or a capacity, each after its resource.
pub type ResourceList = SmallVec<[(ResourceIndex, i64); 5]>;

/// Adds up the lists, resource by resource.
pub fn sum<'a>(lists: impl IntoIterator<Item = &'a ResourceList>) -> ResourceList {
    let mut total = ResourceList::new();
    for &(resource, amount) in lists.into_iter().flatten() {
        match total.iter_mut().find(|(listed, _)| *listed == resource) {
            Some((_, sum)) => *sum = sum.saturating_add(amount),
            None => total.push((resource, amount)),
        }
    }
    total
}

/// Returns the amount of one resource, if the list has it.
pub fn amount_in(list: &[(ResourceIndex, i64)], wanted: ResourceIndex) -> Option<i64> {
    list.iter().find(|&&(resource, _)| resource == wanted).map(|&(_, amount)| amount)
}

/// An amount of every resource. The vector grows on demand, and a resource beyond its end has the amount zero.
#[derive(Clone, Debug, Default)]
pub struct ResourceVector<T>(SmallVec<[T; 6]>);

impl<T: Copy + Default> ResourceVector<T> {
    pub fn get(&self, resource: ResourceIndex) -> T {
        self.0.get(resource).copied().unwrap_or_default()
    }

    #[inline]
    pub fn get_mut(&mut self, resource: ResourceIndex) -> &mut T {
        if resource >= self.0.len() {
            self.grow_to_hold(resource);
        }
        &mut self.0[resource]
    }

    #[cold]
    fn grow_to_hold(&mut self, resource: ResourceIndex) {
        self.0.resize(resource + 1, T::default());
    }

    pub fn iter(&self) -> impl Iterator<Item = (ResourceIndex, T)> {
        self.0.iter().copied().enumerate()
    }
}

impl ResourceVector<i128> {
    /// Adds the amounts so many times. A negative number of times subtracts them.
    #[inline]
    pub fn add(&mut self, amounts: &[(ResourceIndex, i64)], times: i128) {
        for &(resource, amount) in amounts {
            *self.get_mut(resource) += times * i128::from(amount);
        }
    }

    pub fn add_vector(&mut self, addend: &Self) {
        for (resource, amount) in addend.iter() {
            *self.get_mut(resource) += amount;
        }
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&amount| amount == 0)
    }
}

/// Raises each amount of `peak` to that of `other`.
pub fn raise(peak: &mut ResourceList, other: &ResourceList) {
    for &(resource, amount) in other {
        match peak.iter_mut().find(|(listed, _)| *listed == resource) {
            Some((_, highest)) => *highest = amount.max(*highest),
            None => peak.push((resource, amount)),
        }
    }
}
