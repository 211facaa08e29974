//! ClassAds for the startd: their syntax, their contents, and when each is worth sending.

mod contents;
mod devices;
mod jobs;
mod machine;
mod matching;
mod pacing;
mod publisher;
mod status;
mod syntax;
mod tags;
#[cfg(test)]
mod tests;

pub use contents::{SICK_LISTS, long, once, refusal};
pub use publisher::{Publisher, Settings};
pub use tags::SavedTags;
