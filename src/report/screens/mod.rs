//! The screens of `-report` and `-pool`.

pub mod job;
pub mod pool;
pub mod summary;
pub mod sweep;
mod words;
