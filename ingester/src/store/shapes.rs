//! Reads of shapes. A shape never changes, so whoever has one in memory shares it with every other reader.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use muster_model::job::ShapeId;
use muster_proto::v1::Shape;
use parking_lot::Mutex;

use super::Snapshot;
use super::keys::Table;
use super::rows::Proto;
use crate::Error;

/// Entries of shapes that nobody holds are dropped when the table has doubled, and grown by this much more.
const SWEEP_MARGIN: usize = 1024;

#[derive(Default)]
pub(crate) struct ShapesInUse(Mutex<Held>);

#[derive(Default)]
struct Held {
    by_id: HashMap<ShapeId, Weak<Shape>>,
    sweep_at: usize,
}

impl ShapesInUse {
    fn get(&self, id: ShapeId) -> Option<Arc<Shape>> {
        self.0.lock().by_id.get(&id)?.upgrade()
    }

    pub fn share(&self, id: ShapeId, shape: &Arc<Shape>) {
        let Held { by_id, sweep_at } = &mut *self.0.lock();
        by_id.insert(id, Arc::downgrade(shape));
        if by_id.len() > *sweep_at {
            by_id.retain(|_, shape| shape.strong_count() > 0);
            *sweep_at = 2 * by_id.len() + SWEEP_MARGIN;
        }
    }
}

impl Snapshot {
    pub fn shape(&self, id: ShapeId) -> Result<Arc<Shape>, Error> {
        if let Some(shape) = self.store().shapes.get(id) {
            return Ok(shape);
        }
        let row = self.get(&Table::Shapes.key().number(id.0))?;
        let Proto(shape) = row.ok_or_else(|| Error::Damaged(format!("shape {} is absent", id.0)))?;
        self.store().shapes.share(id, &shape);
        Ok(shape)
    }

    /// For reading many shapes of which few differ.
    pub fn shape_reader(&self) -> impl FnMut(ShapeId) -> Result<Arc<Shape>, Error> {
        let mut known = HashMap::<ShapeId, Arc<Shape>>::default();
        move |id| match known.get(&id) {
            Some(shape) => Ok(shape.clone()),
            None => Ok(known.entry(id).or_insert(self.shape(id)?).clone()),
        }
    }
}
