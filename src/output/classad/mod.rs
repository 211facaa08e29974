//! ClassAds for the startd: their syntax, their contents, and when each is worth sending.
//! `docs/htcondor.md` gives the startd's rules that shape all of this.

mod ad;
mod blocks;
mod devices;
mod jobs;
mod matching;
mod publisher;
mod ration;
#[cfg(test)]
mod tests;
mod watched;

pub use ad::PIPE_BUF;
pub use blocks::{once, refusal};
pub use publisher::{Publisher, SavedTags, Settings};
