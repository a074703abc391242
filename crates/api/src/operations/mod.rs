//! What several services do alike. Each function takes the tools of its call as arguments, and says whether it checks
//! permissions.

pub mod actions;
pub mod explain;
pub mod holds;
pub mod nodes;
pub mod output;
pub mod references;
