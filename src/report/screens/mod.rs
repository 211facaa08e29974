//! The two screens of `-report`.

pub mod job;
pub mod summary;
