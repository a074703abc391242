//! The fold's side of the tables: one type for each table or group of tables, which owns its cache and writes its rows.
//!
//! The store shows only what has been committed, but a record must see what earlier records of its own batch did. So
//! each type here keeps in memory at least what the current batch has changed. Some put their rows into the batch at
//! once. Those whose rows change many times in a batch have a `flush`, which the fold calls just before it commits.
//!
//! These types decide nothing about a record. The handlers in the parent folder do that.

pub mod accounting;
pub mod arrays;
pub mod dependencies;
pub mod facts;
pub mod fleet;
pub mod gangs;
pub mod gpu_mix;
pub mod job_pages;
pub mod job_sets;
pub mod objects;
mod page_index;
pub mod queues;
pub mod quotas;
pub mod recent_records;
pub mod shapes;
pub mod sources;
mod stopping_runs;
pub mod submissions;
mod subqueues;
