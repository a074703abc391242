//! Lets a pass go on within a subqueue whose first job or gang is kept waiting by other pods.
//!
//! Such work is only set aside, since the work behind it has the same shape but may have other labels. The next pass
//! goes back to the first that was set aside.

use foldhash::HashSet;
use muster_model::JobId;

/// A pass gives up on a subqueue when what it has set aside there adds up to this.
const MAX_EFFORT: usize = 4096;

/// What it costs to set work aside.
#[derive(Clone, Copy)]
pub enum SetAside {
    /// A job that was not tried, since its labels make it like one that was.
    LikeJob = 1,
    TriedJob = 16,
    TriedGang = 256,
}

/// How a round has left the order of one subqueue. `C` is a place in it.
pub struct Detour<C> {
    first_set_aside: C,
    /// The work from there on that has been decided, a gang by the job of its entry.
    pub decided: HashSet<JobId>,
    effort: usize,
}

impl<C: Clone> Detour<C> {
    pub fn new(first_set_aside: C) -> Self {
        Self { first_set_aside, decided: HashSet::default(), effort: 0 }
    }

    /// Returns the place at which a new pass begins.
    pub fn restart(&mut self) -> C {
        self.effort = 0;
        self.first_set_aside.clone()
    }

    /// Returns whether the pass may go on to the next work.
    pub fn spend(&mut self, work: SetAside) -> bool {
        self.effort += work as usize;
        self.effort < MAX_EFFORT
    }
}
