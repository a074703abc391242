//! Shapes with their resource names turned into vector indexes.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::job::ShapeId;
use muster_model::resources::{Amounts, CPU, GPU, MEMORY};
use muster_proto::v1::Shape;
use smallvec::SmallVec;

/// Amounts by dimension; missing ones are zero.
#[derive(Clone, Debug, Default)]
pub struct Vector<T>(SmallVec<[T; 4]>);

impl<T: Copy + Default> Vector<T> {
    pub fn get(&self, dimension: usize) -> T {
        self.0.get(dimension).copied().unwrap_or_default()
    }

    pub fn at(&mut self, dimension: usize) -> &mut T {
        if dimension >= self.0.len() {
            self.0.resize(dimension + 1, T::default());
        }
        &mut self.0[dimension]
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, T)> {
        self.0.iter().copied().enumerate()
    }
}

/// The non-zero amounts of a request or a capacity, each with its dimension.
pub type Sparse = SmallVec<[(usize, i64); 4]>;

/// The resources that order nodes from full to empty, most significant first. They are always dimensions 0 to 2.
/// Other dimensions depend on what the view met first, so nothing may be decided by their order.
pub const RANKED: [&str; 3] = [GPU, CPU, MEMORY];

#[derive(Debug)]
pub struct Need {
    pub id: ShapeId,
    pub shape: Arc<Shape>,
    pub amounts: Sparse,
}

impl Need {
    pub fn ranked_amounts(&self) -> [i64; 3] {
        let mut ranked = [0; 3];
        for &(dimension, amount) in self.amounts.iter().filter(|(dimension, _)| *dimension < RANKED.len()) {
            ranked[dimension] = amount;
        }
        ranked
    }
}

pub struct Needs {
    dimensions: HashMap<String, usize>,
    by_id: HashMap<ShapeId, Arc<Need>>,
    sweep_at: usize,
}

impl Default for Needs {
    fn default() -> Self {
        let dimensions = RANKED.iter().enumerate().map(|(dimension, name)| (name.to_string(), dimension)).collect();
        Self { dimensions, by_id: HashMap::default(), sweep_at: 0 }
    }
}

impl Needs {
    pub fn of(&mut self, id: ShapeId, shape: &Arc<Shape>) -> &Arc<Need> {
        self.by_id.entry(id).or_insert_with(|| {
            Arc::new(Need { id, shape: shape.clone(), amounts: sparse(&mut self.dimensions, &shape.requests) })
        })
    }

    pub fn sparse(&mut self, amounts: &Amounts) -> Sparse {
        sparse(&mut self.dimensions, amounts)
    }

    /// Forgets shapes that nothing holds, once enough have gathered to pay for the walk. Says whether it did.
    pub fn sweep(&mut self) -> bool {
        if self.by_id.len() < self.sweep_at {
            return false;
        }
        self.by_id.retain(|_, need| Arc::strong_count(need) > 1);
        self.sweep_at = 2 * self.by_id.len() + 1024;
        true
    }
}

fn sparse(dimensions: &mut HashMap<String, usize>, amounts: &Amounts) -> Sparse {
    let mut dimension_of = |name: &String| {
        let next = dimensions.len();
        dimensions.get(name).copied().unwrap_or_else(|| *dimensions.entry(name.clone()).or_insert(next))
    };
    amounts.iter().filter(|(_, amount)| **amount > 0).map(|(name, &amount)| (dimension_of(name), amount)).collect()
}
