//! The small integers that stand for names inside the scheduler, so that a round indexes vectors and hashes no strings.
//!
//! An index is given out when the view first meets a name. Two views of the same state may therefore number the same
//! name differently, and no decision may depend on the order of indexes.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

/// Stands for a queue's name.
pub type QueueIndex = usize;

/// Stands for a user's name.
pub type UserIndex = usize;

/// Stands for a pool's name.
pub type PoolIndex = usize;

/// Stands for a priority class's name.
pub type PriorityClassIndex = usize;

/// Stands for a resource's name, such as `cpu`.
pub type ResourceIndex = usize;

/// Stands for the name of a flavor, which is a kind of node that quota is given for.
pub type FlavorIndex = usize;

/// Numbers names from 0, in the order in which they are first met.
#[derive(Default)]
pub struct NameTable(IndexSet<String, RandomState>);

impl NameTable {
    /// Returns the name's index, and gives it the next one if it has none.
    pub fn intern(&mut self, name: &str) -> usize {
        self.0.get_index_of(name).unwrap_or_else(|| self.0.insert_full(name.to_owned()).0)
    }

    pub fn name(&self, index: usize) -> &str {
        &self.0[index]
    }
}
