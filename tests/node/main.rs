//! The packaged monitor on a real node. These run in a QEMU guest: see `tests/node/run.sh`.

#[path = "../support/fake.rs"]
mod fake;

mod driver;
mod jobs;
mod main_part;
mod node;
mod variants;
