//! Starts supervisors as they are needed, and keeps idle ones for reuse.
//!
//! A supervisor is a small process that starts the processes of one run at a time, and kills what is left of them
//! afterwards. Starting a supervisor and making its cgroup cost more than a short job does, hence the pool.

use std::io;

use futures_util::future::join_all;
use muster_model::resources::Amounts;
use parking_lot::Mutex;

use super::supervisor::protocol::RunOutcome;
use super::supervisor_handle::{SupervisorHandle, SupervisorSettings};

const MAX_IDLE_SUPERVISORS: usize = 64;

/// Holds the supervisors that have no run.
pub struct SupervisorPool {
    pub settings: SupervisorSettings,
    idle: Mutex<Vec<SupervisorHandle>>,
}

impl SupervisorPool {
    pub fn new(settings: SupervisorSettings) -> Self {
        Self { settings, idle: Mutex::default() }
    }

    /// Returns a live supervisor whose cgroup has `limits`. Idle ones that have died or refuse the limits are
    /// discarded.
    pub async fn acquire(&self, limits: &Amounts) -> io::Result<SupervisorHandle> {
        while let Some(mut supervisor) = self.pop_idle() {
            if supervisor.set_limits(limits).is_ok() && supervisor.is_alive() {
                return Ok(supervisor);
            }
            supervisor.shut_down().await;
        }
        let mut supervisor = SupervisorHandle::spawn(&self.settings).await?;
        if let Err(error) = supervisor.set_limits(limits) {
            supervisor.shut_down().await;
            return Err(error);
        }
        Ok(supervisor)
    }

    /// Takes back a supervisor whose run has ended. Once this returns, no process of that run is left.
    pub async fn release(&self, supervisor: SupervisorHandle, outcome: &RunOutcome) {
        if supervisor.is_reusable(outcome) && self.idle.lock().len() < MAX_IDLE_SUPERVISORS {
            self.idle.lock().push(supervisor);
        } else {
            supervisor.shut_down().await;
        }
    }

    /// Ends the idle supervisors.
    pub async fn shut_down(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        join_all(idle.into_iter().map(SupervisorHandle::shut_down)).await;
    }

    fn pop_idle(&self) -> Option<SupervisorHandle> {
        self.idle.lock().pop()
    }
}
