//! The real fold and the real round on RocksDB, without a log or a clock.

mod histories;
mod records;
mod scheduling;
mod world;
