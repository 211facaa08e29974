//! A figure that is known only to lie between two values.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds<T> {
    pub low: T,
    pub high: T,
}

impl<T: Copy> Bounds<T> {
    pub fn exactly(value: T) -> Self {
        Self { low: value, high: value }
    }

    pub fn map<U>(self, change: impl Fn(T) -> U) -> Bounds<U> {
        Bounds { low: change(self.low), high: change(self.high) }
    }

    /// Combines the two low bounds, and the two high ones.
    pub fn with(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        Self { low: combine(self.low, other.low), high: combine(self.high, other.high) }
    }
}
