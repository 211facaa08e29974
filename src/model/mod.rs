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

mod bounds;
mod fault;
mod findings;
mod ids;
mod job;
mod protocol;
mod reading;
mod report;
mod time;
mod whose;

pub use bounds::Bounds;
pub use fault::{Fault, FaultKind, Probe};
pub use findings::{Findings, Status};
pub use ids::{DeviceId, DriverId};
pub use job::{JobEvent, JobInfo, JobKey, Offered, OfferedGpu, Slot};
pub use protocol::{HardwareEvent, Identity, Listing, Reply, Request, SlowCalls, WorkerId};
pub use reading::*;
pub use report::*;
pub use time::{BootTime, Clock, FOR_EVER, UnixTime, as_seconds};
pub use whose::{Untraced, Verdict, Whose};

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

/// A hash that is the same in every run and release (FNV-1a).
pub fn stable_hash(bytes: impl Iterator<Item = u8>) -> u32 {
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The sum of the known values, or `None` if there are none.
pub fn sum_known(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    values.into_iter().flatten().reduce(|a, b| a + b)
}
