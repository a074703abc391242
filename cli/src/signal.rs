//! Lets a long-running command stop cleanly when it is asked to.

use anyhow::Result;
use futures_util::future::select_all;
use nix::libc;
use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that completes at Ctrl-C or SIGTERM. The signals are caught from this call on, so one that comes
/// before the future is first polled is not lost.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A signal that has interrupted a command which stands in for a job.
#[derive(Clone, Copy, Debug)]
pub struct Interruption(i32);

impl Interruption {
    /// Works like [`stop_signal`], and also completes at SIGQUIT, or when the terminal is closed. A signal that the
    /// caller has ignored, as `nohup` does, stays ignored.
    pub fn catch() -> Result<impl Future<Output = Self>> {
        let is_wanted = |number: &i32| matches!(*number, libc::SIGINT | libc::SIGTERM) || !is_ignored(*number);
        let numbers: Vec<_> =
            [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].into_iter().filter(is_wanted).collect();
        let mut streams =
            numbers.iter().map(|&number| signal(SignalKind::from_raw(number))).collect::<Result<Vec<_>, _>>()?;
        Ok(async move {
            let (_, first, _) = select_all(streams.iter_mut().map(|stream| Box::pin(stream.recv()))).await;
            Self(numbers[first])
        })
    }

    /// Ends this process by the signal. A shell leaves its loop or its script only if the command has died so.
    #[expect(unsafe_code, reason = "no safe call gives a signal its default action back")]
    pub fn end_process(self) -> ! {
        // SIGQUIT would leave a core dump, of the wrong program.
        if self.0 != libc::SIGQUIT {
            // SAFETY: The default action runs none of this program's code.
            unsafe {
                libc::signal(self.0, libc::SIG_DFL);
                libc::raise(self.0);
            }
        }
        std::process::exit(128 + self.0)
    }
}

#[expect(unsafe_code, reason = "no safe call reads a signal's action")]
fn is_ignored(number: i32) -> bool {
    // SAFETY: Zero is valid for every field of a `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
