//! The syntax of the world file. tests/support/fake.rs shares it, to reject mistakes early.

#[allow(dead_code)]
#[path = "amd.rs"]
pub mod amd;

use super::functions;
use super::keys::{Keys, number, word};

/// A duration, or a Unix time, in microseconds.
pub type Micros = i64;
pub const SECOND: Micros = 1_000_000;

pub fn micros(seconds: f64) -> Micros {
    (seconds * 1e6).round() as Micros
}

/// The options for the multiprocessors, the memory's bandwidth, the tensor cores and the links.
pub const PARTS: [&str; 7] =
    ["sm", "bandwidth", "tensor", "pcie-tx", "pcie-rx", "nvlink-rx", "nvlink-tx"];

pub const COMPUTE: u8 = 1;
pub const GRAPHICS: u8 = 2;
pub const MPS: u8 = 4;

/// A GPU, or one of its MIG instances.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub gpu: u8,
    pub instance: Option<u8>,
}

/// `busy` for the first `on` of each `period` since the Unix epoch. A period of 0 is steady.
#[derive(Clone, Copy, Default)]
pub struct Wave {
    pub busy: f64,
    pub period: Micros,
    pub on: Micros,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub wave: Wave,
    pub mib: u64,
    /// How much of that is managed memory, which no list shows.
    pub managed: u64,
    /// How busy it keeps the video encoder, and the decoder.
    pub video: [f64; 2],
    /// The part that its kernels fill of each of `PARTS`.
    pub fills: [f64; PARTS.len()],
    pub lists: u8,
}

impl Load {
    pub fn listed_mib(&self) -> u64 {
        self.mib.saturating_sub(self.managed)
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    Error(u32),
    Hang,
    Segv,
    Slow(Micros),
    /// A random delay, up to this long.
    Jitter(Micros),
}

pub const XID_EVENT: u64 = 0x8;
pub const UNAVAILABLE_EVENT: u64 = 0x4000;

#[derive(Clone, Copy)]
pub struct Event {
    pub place: Place,
    pub kind: u64,
    pub data: u64,
    /// The GPU whose event sets get it.
    pub via: u8,
}

pub enum Directive {
    Gpu(u8, Vec<(String, String)>),
    Remove(u8),
    Stick(u8),
    /// `None` ends the process.
    Load(Place, u32, Option<Load>),
    Mig {
        gpu: u8,
        count: Option<u8>,
        share: u8,
    },
    Step(u8, Micros),
    HostStep(Micros),
    Event(Event),
    CudaReversed(bool),
    Fault(Option<u8>, functions::Set, Option<Fault>),
    Driver(String),
    Reload,
    Leak {
        bytes: usize,
        descriptors: usize,
    },
    Banner(&'static str),
    /// For tests/fake_amd.
    Amd(#[allow(dead_code)] amd::Directive),
}

pub fn parse(text: &str) -> Result<Directive, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    if let Some(directive) = amd::parse(&words)? {
        return Ok(Directive::Amd(directive));
    }
    Ok(match words[..] {
        ["gpu", n, ref settings @ ..] => {
            let checked = settings.iter().map(|setting| {
                let (key, value) = pair(setting, '=')?;
                Keys::default().set(key, value)?;
                Ok((key.into(), value.into()))
            });
            Directive::Gpu(number(n)?, checked.collect::<Result<_, String>>()?)
        }
        ["remove", n] => Directive::Remove(number(n)?),
        ["stick", n] => Directive::Stick(number(n)?),
        ["load", device, pid, busy, mib, ref options @ ..] => {
            Directive::Load(place(device)?, number(pid)?, Some(load(busy, mib, options)?))
        }
        ["end", device, pid] => Directive::Load(place(device)?, number(pid)?, None),
        ["mig", n, count, ref options @ ..] => Directive::Mig {
            gpu: number(n)?,
            count: (count != "off").then(|| number(count)).transpose()?,
            share: match options {
                [] => 1,
                [option] if option.starts_with("share=") => {
                    number::<u8>(pair(option, '=')?.1)?.max(1)
                }
                _ => return Err(format!("unknown options {options:?}")),
            },
        },
        ["step", n, seconds] => Directive::Step(number(n)?, micros(number(seconds)?)),
        ["host-step", seconds] => Directive::HostStep(micros(number(seconds)?)),
        ["xid", device, code, ref options @ ..] => {
            let place = place(device)?;
            let via = match options {
                [] => place.gpu,
                [option] if option.starts_with("via=") => number(pair(option, '=')?.1)?,
                _ => return Err(format!("unknown options {options:?}")),
            };
            Directive::Event(Event { place, kind: XID_EVENT, data: number(code)?, via })
        }
        ["unavailable", n] => {
            let place = Place { gpu: number(n)?, instance: None };
            Directive::Event(Event { place, kind: UNAVAILABLE_EVENT, data: 0, via: place.gpu })
        }
        ["cuda-order", order] => {
            Directive::CudaReversed(word(order, &["reverse", "normal"])? == "reverse")
        }
        ["fault", n, function, effect] => {
            let set = functions::matching(function);
            if set == 0 {
                return Err(format!("unknown function {function:?}"));
            }
            Directive::Fault((n != "all").then(|| number(n)).transpose()?, set, fault(effect)?)
        }
        ["driver", version] => Directive::Driver(version.into()),
        ["reload"] => Directive::Reload,
        ["leak", bytes, descriptors] => {
            Directive::Leak { bytes: number(bytes)?, descriptors: number(descriptors)? }
        }
        ["banner", when] => Directive::Banner(word(when, &["init", "always", "off"])?),
        _ => return Err("unknown directive, or wrong number of arguments".into()),
    })
}

fn pair(text: &str, separator: char) -> Result<(&str, &str), String> {
    text.split_once(separator).ok_or_else(|| format!("no {separator:?} in {text:?}"))
}

fn place(text: &str) -> Result<Place, String> {
    let (gpu, instance) = match text.split_once('/') {
        Some((gpu, instance)) => (number(gpu)?, Some(number(instance)?)),
        None => (number(text)?, None),
    };
    Ok(Place { gpu, instance })
}

fn load(busy: &str, mib: &str, options: &[&str]) -> Result<Load, String> {
    let mut wave = Wave { busy: number(busy)?, ..Wave::default() };
    if !(0.0..=1.0).contains(&wave.busy) {
        return Err(format!("busy is {busy}, not from 0 to 1"));
    }
    let (mut lists, mut managed, mut video) = (COMPUTE, 0, [0.0; 2]);
    let mut fills = [0.8, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0];
    for option in options {
        match pair(option, '=')? {
            ("burst", value) => {
                let (on, off) = pair(value, ':')?;
                wave.on = micros(number(on)?).max(0);
                wave.period = wave.on + micros(number(off)?).max(0);
            }
            ("managed", value) => managed = number(value)?,
            ("encode", value) => video[0] = number(value)?,
            ("decode", value) => video[1] = number(value)?,
            ("lists", value) => {
                lists = value.split(',').try_fold(0, |lists, name| match name {
                    "compute" => Ok(lists | COMPUTE),
                    "graphics" => Ok(lists | GRAPHICS),
                    "mps" => Ok(lists | MPS),
                    "none" => Ok(lists),
                    _ => Err(format!("unknown list {name:?}")),
                })?;
            }
            (name, value) => {
                let part = PARTS.iter().position(|part| *part == name);
                fills[part.ok_or(format!("unknown option {option:?}"))?] = number(value)?;
            }
        }
    }
    Ok(Load { wave, mib: number(mib)?, managed, video, fills, lists })
}

fn fault(text: &str) -> Result<Option<Fault>, String> {
    Ok(Some(match text.split_once(':').unwrap_or((text, "")) {
        ("error", code) => Fault::Error(number(code)?),
        ("slow", seconds) => Fault::Slow(micros(number(seconds)?).max(0)),
        ("jitter", seconds) => Fault::Jitter(micros(number(seconds)?).max(0)),
        ("hang", "") => Fault::Hang,
        ("segv", "") => Fault::Segv,
        ("off", "") => return Ok(None),
        _ => return Err(format!("unknown fault {text:?}")),
    }))
}
