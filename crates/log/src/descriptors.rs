//! How a server's file descriptors are shared out, so that connections can never take those that storage needs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Storage, Kafka's clients and a local executor get half of the process's limit between them, and no more than this.
const MAX_RESERVED: u64 = 4096;

/// Raises the soft limit to the hard one. The usual soft limit of 1,024 exists for programs that call `select`.
pub fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where this is refused, the shares below are simply taken from the lower limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into())
}

fn reserved() -> u64 {
    MAX_RESERVED.min(limit() / 2)
}

/// Returns how many network connections the process may keep open.
pub fn for_connections() -> usize {
    (limit() - reserved()) as usize
}

/// Returns how many of RocksDB's table files the embedded log may keep open, and the index of the past too.
pub fn for_log() -> i32 {
    (reserved() / 16) as i32
}

/// Returns how many table files one database of the state may keep open. A server has one for the present, and up to
/// four for past moments.
pub fn for_state() -> i32 {
    (reserved() / 8) as i32
}
