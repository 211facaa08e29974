//! Reports as text.

pub mod classad;
pub mod json;
pub mod prometheus;
pub mod table;
