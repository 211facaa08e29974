//! Reports as text for people and scripts.

pub mod csv;
pub mod json;
pub mod prometheus;
pub mod table;
pub mod text;
