//! Reports as text for people and scripts.

pub mod job;
pub mod json;
pub mod prometheus;
pub mod summary;
pub mod table;
pub mod text;
