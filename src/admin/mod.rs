//! What an admin runs on a node, to an end: `-once`, `-diagnose` and `-switch`.

mod configured;
pub mod diagnose;
pub mod once;
pub mod switch;
