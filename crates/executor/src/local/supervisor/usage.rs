//! Measures the CPU time and the peak memory of a run.
//!
//! The kernel gives both for each process that is reaped, and includes the descendants which that process has reaped.
//! Its peak is that of the largest single process, so the sum of all is also sampled while the run goes on. That peak
//! is never below the supervisor's own, whose memory a child shares until it starts its program.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use muster_model::job::RunUsage;
use nix::libc;
use rustix::process::Pid;

use super::processes::{descendants, own_peak_bytes, resident_bytes};
use crate::local::cgroups::Cgroup;

/// The kernel counts a process's pages in batches, so two readings of the same peak can differ by this much.
const COUNTING_ERROR_BYTES: u64 = 1 << 20;

/// What the processes of one run have used so far.
#[derive(Default)]
pub struct UsageMeter {
    largest_process_bytes: u64,
    /// This is `None` if the run has been too short for a sample.
    largest_sample_bytes: Option<u64>,
    cpu_microseconds: u64,
}

impl UsageMeter {
    /// Reaps a child that has ended, if there is one, and counts what it used. This fails if no child is left at all.
    #[expect(unsafe_code, reason = "neither rustix nor nix has wait4, and only that gives one child's usage")]
    pub fn reap_child(&mut self) -> io::Result<Option<(Pid, ExitStatus)>> {
        let mut status = 0;
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: Both pointers are valid for the call, and an `rusage` has only numbers, for which zero is valid.
        let (reaped, usage) =
            unsafe { (libc::wait4(-1, &raw mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init()) };
        if reaped < 0 {
            return Err(io::Error::last_os_error());
        }
        let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        self.cpu_microseconds += microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
        self.largest_process_bytes = self.largest_process_bytes.max(usage.ru_maxrss as u64 * 1024);
        Ok(Pid::from_raw(reaped).map(|pid| (pid, ExitStatus::from_raw(status))))
    }

    /// A cgroup counts a page once however many processes share it, so it is asked if there is one.
    pub fn sample(&mut self, cgroup: Option<&Cgroup>) {
        let bytes = cgroup
            .and_then(Cgroup::resident_bytes)
            .unwrap_or_else(|| descendants().into_iter().map(resident_bytes).sum());
        self.largest_sample_bytes = self.largest_sample_bytes.max(Some(bytes));
    }

    pub fn total(&self) -> RunUsage {
        let peak_memory_bytes = match self.largest_sample_bytes {
            Some(sampled) if self.largest_process_bytes <= own_peak_bytes() + COUNTING_ERROR_BYTES => sampled,
            sampled => self.largest_process_bytes.max(sampled.unwrap_or(0)),
        };
        RunUsage { peak_memory_bytes, cpu_milliseconds: self.cpu_microseconds.div_ceil(1000) }
    }
}
