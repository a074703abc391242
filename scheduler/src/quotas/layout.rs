//! Which of a queue's quota accounts a run counts in.
//!
//! A queue's quota is divided into resource groups. Each group is a table of accounts, with a row for each flavor (a
//! kind of node) and a column for each resource. The accounts follow each other group by group and row by row.

use muster_model::quantity::UNIT;
use muster_model::resources::PODS;
use muster_proto::v1::QuotaTerms;

use crate::indexes::{FlavorIndex, ResourceIndex};
use crate::resources::amount_in;
use crate::shapes::{IndexedShape, IndexedShapes};

/// Stands for a layout. Queues that differ only in amounts share one, and so share their cached choices of flavors.
pub type LayoutIndex = usize;

/// The order of a queue's accounts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AccountLayout {
    pub groups: Vec<GroupLayout>,
    /// The resources that the queue once had accounts for.
    pub dropped: Vec<ResourceIndex>,
    /// The index of the resource `pods`, of which every job takes one without asking.
    pods: ResourceIndex,
}

/// The table of one resource group. A job gets all the group's resources in the same flavor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupLayout {
    pub resources: Vec<ResourceIndex>,
    pub flavors: Vec<FlavorIndex>,
    /// The position of the group's first account among the queue's.
    offset: usize,
}

/// What a run takes of one account.
#[derive(Clone, Copy)]
pub struct QuotaCharge {
    /// The account's position among the queue's.
    pub offset: usize,
    pub amount: i64,
    /// The position of the account's resource group.
    pub group: usize,
}

impl AccountLayout {
    pub fn new(terms: &QuotaTerms, shapes: &mut IndexedShapes) -> Self {
        let mut groups = Vec::new();
        let mut offset = 0;
        for group in &terms.groups {
            let resources = group.resources.iter().map(|name| shapes.resources.intern(name)).collect();
            let flavors = group.flavors.iter().map(|quota| shapes.flavors.intern(&quota.flavor)).collect();
            groups.push(GroupLayout { resources, flavors, offset });
            offset += group.resources.len() * group.flavors.len();
        }
        let dropped = terms.dropped_resources.iter().map(|name| shapes.resources.intern(name)).collect();
        Self { groups, dropped, pods: shapes.resources.intern(PODS) }
    }

    /// How much of the resource a job of this shape takes, if any.
    pub fn amount(&self, shape: &IndexedShape, resource: ResourceIndex) -> Option<i64> {
        amount_in(&shape.charge, resource).or((resource == self.pods).then_some(UNIT))
    }

    /// Returns what a run of this shape takes of each account. A run that began before its queue had quota for a
    /// resource has no flavor for it, and counts against the first.
    pub fn charges<'a>(&'a self, shape: &'a IndexedShape) -> impl Iterator<Item = QuotaCharge> {
        self.groups.iter().enumerate().flat_map(move |(group_index, group)| {
            group.resources.iter().enumerate().filter_map(move |(column, &resource)| {
                let given = shape.flavors.iter().find(|&&(flavored, _)| flavored == resource);
                let row = group.flavors.iter().position(|&flavor| given.is_none_or(|&(_, given)| given == flavor))?;
                let offset = group.offset + row * group.resources.len() + column;
                Some(QuotaCharge { offset, amount: self.amount(shape, resource)?, group: group_index })
            })
        })
    }
}
