//! The settings of the `amd` directive, and each model's defaults.

use super::super::super::keys::{keys, name, number, word};
use std::fmt::{self, Display};
use std::str::FromStr;

keys! {
    numbers {
        pci: Address = Address::default(),
        id: Id = Id::Default,
        device: Hex = Hex(0),
        target: u32 = 0,
        units: u32 = 0,
        xccs: u8 = 1,
        metrics: Revision = Revision(1, 3),
        memory: u64 = 0,
        reserve: u64 = 0,
        gtt: u64 = 131_072,
        idle_watts: f64 = 0.0,
        busy_watts: f64 = 0.0,
        limit: u64 = 0,
        default_limit: u64 = 0,
        temperature: u64 = 40,
        activity: u64 = 0,
        energy: u64 = 0,
        ticks: u64 = 0,
        activity_scale: f64 = 1.0,
        energy_scale: f64 = 1.0,
        ticks_scale: f64 = 1.0,
        ecc: u64 = 0,
        corrected: u64 = 0,
        deferred: u64 = 0,
        retired_pages: usize = 0,
        pending_pages: usize = 0,
        failed_pages: usize = 0,
        autosuspend: i64 = 5000,
        false_load: f64 = 10.0,
    }
    flags { resetting blank sticky ras xcc_counters }
    words {
        model: "mi300x" | "mi300a" | "mi210" | "mi250" | "mi250-second" | "radeon" | "strix-halo",
        partition: "spx" | "dpx" | "tpx" | "qpx" | "cpx",
        partition_ids: "shared" | "own",
        runtime_pm: "off" | "ebusy" | "eperm" | "wake",
    }
}

fn defaults(model: &str) -> &'static str {
    match model {
        "mi300x" => {
            "name=AMD%20Instinct%20MI300X device=74a1 target=90402 units=304 xccs=8 metrics=1.9
             memory=196592 reserve=283 idle-watts=140 busy-watts=600 limit=750 default-limit=750
             ras=yes xcc-counters=yes"
        }
        "mi300a" => {
            "name=AMD%20Instinct%20MI300A device=74a0 target=90402 units=228 xccs=6 metrics=1.9
             memory=131072 idle-watts=100 busy-watts=400 limit=550 default-limit=550
             ras=yes xcc-counters=yes"
        }
        "mi210" => {
            "name=AMD%20Instinct%20MI210 device=740f target=90010 units=104 memory=65520 reserve=10
             idle-watts=40 busy-watts=250 limit=300 default-limit=300 ras=yes"
        }
        "mi250" | "mi250-second" => {
            "name=AMD%20Instinct%20MI250 device=740c target=90010 units=104 memory=65520 reserve=10
             idle-watts=45 busy-watts=200 limit=560 default-limit=560 ras=yes"
        }
        "radeon" => {
            "name=AMD%20Radeon%20RX%207900%20XTX device=744c target=110000 units=96 memory=24560
             reserve=26 idle-watts=20 busy-watts=300 limit=339 default-limit=339 energy-scale=0"
        }
        _ => {
            "name=AMD%20Radeon%208060S device=1586 target=110501 units=40 metrics=3.0 id=none
             memory=512 reserve=148 gtt=65536 idle-watts=10 busy-watts=100"
        }
    }
}

impl Keys {
    /// A `model` among the settings first puts every key back to that model's default.
    pub fn configure(&mut self, settings: &[(String, String)]) -> Result<(), String> {
        if let Some((_, model)) = settings.iter().rfind(|(key, _)| key == "model") {
            *self = Self::of(model);
        }
        settings.iter().try_for_each(|(key, value)| self.set(key, value))
    }

    pub fn of(model: &str) -> Self {
        let mut keys = Self::default();
        for (key, value) in defaults(model).split_whitespace().flat_map(|it| it.split_once('=')) {
            keys.set(key, value).unwrap();
        }
        keys
    }

    pub fn check(&self) -> Result<(), String> {
        if !(1..=8).contains(&self.xccs) || !self.xccs.is_multiple_of(self.partitions()) {
            return Err(format!("{} XCCs cannot be in mode {}", self.xccs, self.partition));
        }
        Ok(())
    }

    pub fn partitions(&self) -> u8 {
        match self.partition {
            "spx" => 1,
            "dpx" => 2,
            "tpx" => 3,
            "qpx" => 4,
            _ => self.xccs,
        }
    }

    pub fn is_mi300(&self) -> bool {
        self.model.starts_with("mi300")
    }

    pub fn is_instinct(&self) -> bool {
        self.model.starts_with("mi")
    }

    pub fn is_apu(&self) -> bool {
        matches!(self.model, "mi300a" | "strix-halo")
    }
}

#[derive(Clone, Copy)]
pub struct Hex(pub u64);

impl FromStr for Hex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        u64::from_str_radix(digits, 16).map(Self).map_err(|_| format!("bad hex {text:?}"))
    }
}

#[derive(Clone, Copy)]
pub enum Id {
    Default,
    /// 0 is none.
    Given(u64),
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::Given(if text == "none" { 0 } else { text.parse::<Hex>()?.0 }))
    }
}

/// The format and the content revision of `gpu_metrics`.
#[derive(Clone, Copy, PartialEq)]
pub struct Revision(pub u8, pub u8);

impl FromStr for Revision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (format, content) = text.split_once('.').ok_or("no dot")?;
        Ok(Self(number(format)?, number(content)?))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[domain, bus @ ..256, device @ ..32, function @ ..8]) => {
                Ok(Self { domain, bus: bus as u8, device: device as u8, function: function as u8 })
            }
            _ => Err(format!("bad PCI address {text:?}")),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}
