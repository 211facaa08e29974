//! The data that the other modules exchange. Unknown is `None` or a [`Fault`], never 0.

/// Defines an enum that is shown by the same word in every format.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$attr:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$attr])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            #[allow(dead_code, reason = "not every format lists the words of every enum")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }
    };
}

mod clock;
mod fault;
mod owner;
mod protocol;
mod reading;
mod report;

pub use clock::{Clock, Seconds};
pub use fault::{Fault, FaultKind, Probe};
pub use owner::{Job, Owner};
pub use protocol::{Ask, Backend, Identity, Reply, Request, Task, WorkerId};
pub use reading::*;
pub use report::*;

/// Bytes as MiB, rounded up.
pub fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// Makes foreign text safe to show: one line of printable ASCII, of bounded length.
pub fn one_line(text: &str) -> String {
    const LIMIT: usize = 500;
    let printable = |c: char| match c {
        ' '..='~' => c,
        _ if c.is_whitespace() => ' ',
        _ => '?',
    };
    text.chars().take(LIMIT).map(printable).collect()
}

/// Whether `id` has the form of a GPU or MIG UUID, and so can go into tags and lists.
pub fn is_device_id(id: &str) -> bool {
    let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'/';
    (id.starts_with("GPU-") || id.starts_with("MIG-"))
        && (12..=96).contains(&id.len())
        && id.bytes().all(plain)
}

/// The id that `condor_gpu_discovery` gives by default. MIG ids are never shortened.
pub fn short_id(id: &str) -> &str {
    match id.get(..12) {
        Some(short) if id.starts_with("GPU-") => short,
        _ => id,
    }
}

/// The sum of the known values, or `None` if there are none.
pub fn sum_known(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    values.into_iter().flatten().reduce(|a, b| a + b)
}
