//! The syntax of the directives for the fake AMD machine. See tests/fake_amd/README.md.

#[path = "amd_keys.rs"]
pub mod keys;

use super::super::keys::{name, number, word};
use super::{Load, Micros, Place, micros, pair};
use keys::{Address, Hex, Keys};

pub const CARDS: u8 = 32;

pub const EPERM: i32 = 1;
pub const EIO: i32 = 5;
pub const EACCES: i32 = 13;
pub const EBUSY: i32 = 16;
pub const EINVAL: i32 = 22;

pub enum Directive {
    Card(u8, Vec<(String, String)>),
    Remove(u8),
    Load(u8, Process),
    End(Place, u32),
    Access(Place, &'static str),
    /// A card or the whole machine, and how the paths concerned end.
    Fault(Option<u8>, String, Option<Fault>),
    Pci(Address, Option<Pci>),
    Loaded(bool),
    CpuNodes(u8),
}

pub struct Process {
    pub pid: u32,
    pub partition: u8,
    pub context: Option<u16>,
    pub queues: u8,
    pub load: Load,
}

#[derive(Clone, Default)]
pub struct Pci {
    pub vendor: u64,
    pub device: u64,
    pub class: u64,
    pub driver: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Fault {
    Truncated(Option<usize>),
    Oversized,
    Ones,
    Garbage,
    Text(Vec<u8>),
    Missing,
    Error(i32),
    Slow(Micros),
    Block,
}

/// `None` if the directive is not for the AMD machine.
pub fn parse(words: &[&str]) -> Result<Option<Directive>, String> {
    let is_amd = words.get(1).is_some_and(|device| device.starts_with("amd"));
    Ok(Some(match *words {
        ["amd", n, ref settings @ ..] => {
            let owned = |setting| pair(setting, '=').map(|(key, value)| (key.into(), value.into()));
            let settings = settings.iter().copied().map(owned).collect::<Result<Vec<_>, _>>()?;
            let mut keys = Keys::default();
            keys.configure(&settings)?;
            if settings.iter().any(|(key, _)| key == "model") {
                keys.check()?;
            }
            Directive::Card(card(&format!("amd{n}"))?, settings)
        }
        ["remove", device] if is_amd => Directive::Remove(card(device)?),
        ["load", device, pid, busy, mib, ref options @ ..] if is_amd => {
            let (mut context, mut queues, mut shared) = (None, 1, Vec::new());
            for option in options {
                match pair(option, '=')? {
                    ("context", value) => context = Some(number(value)?),
                    ("queues", value) => queues = number(value)?,
                    _ => shared.push(*option),
                }
            }
            let (place, load) = (place(device)?, super::load(busy, mib, &shared)?);
            let (pid, partition) = (number(pid)?, place.instance.unwrap_or(0));
            Directive::Load(place.gpu, Process { pid, partition, context, queues, load })
        }
        ["end", device, pid] if is_amd => Directive::End(place(device)?, number(pid)?),
        ["access", device, state] => {
            Directive::Access(place(device)?, word(state, &["ok", "cgroup", "denied", "missing"])?)
        }
        ["fault", device, file, effect] if is_amd => {
            let card = (device != "amd").then(|| card(device)).transpose()?;
            Directive::Fault(card, file.into(), fault(effect)?)
        }
        ["pci", address, "off"] => Directive::Pci(address.parse()?, None),
        ["pci", address, vendor, class, ref options @ ..] => {
            let hex = |text: &str| text.parse().map(|Hex(value)| value);
            let mut pci = Pci { vendor: hex(vendor)?, class: hex(class)?, ..Pci::default() };
            for option in options {
                match pair(option, '=')? {
                    ("device", value) => pci.device = hex(value)?,
                    ("driver", value) => pci.driver = Some(value.into()),
                    _ => return Err(format!("unknown option {option:?}")),
                }
            }
            Directive::Pci(address.parse()?, Some(pci))
        }
        ["amdgpu", state] => Directive::Loaded(word(state, &["loaded", "unloaded"])? == "loaded"),
        ["cpu-nodes", count] => Directive::CpuNodes(number(count)?),
        _ => return Ok(None),
    }))
}

fn place(text: &str) -> Result<Place, String> {
    let place = super::place(text.strip_prefix("amd").ok_or(format!("{text:?} is not AMD's"))?)?;
    match place.gpu < CARDS && place.instance < Some(8) {
        true => Ok(place),
        false => Err(format!("{text:?} is out of range")),
    }
}

fn card(text: &str) -> Result<u8, String> {
    match place(text)? {
        Place { gpu, instance: None } => Ok(gpu),
        _ => Err(format!("{text:?} is a partition, not a card")),
    }
}

fn fault(text: &str) -> Result<Option<Fault>, String> {
    Ok(Some(match text.split_once(':').unwrap_or((text, "")) {
        ("truncated", "") => Fault::Truncated(None),
        ("truncated", bytes) => Fault::Truncated(Some(number(bytes)?)),
        ("oversized", "") => Fault::Oversized,
        ("ones", "") => Fault::Ones,
        ("garbage", "") => Fault::Garbage,
        ("text", text) => Fault::Text(name(text)?),
        ("missing", "") => Fault::Missing,
        ("eperm", "") => Fault::Error(EPERM),
        ("eio", "") => Fault::Error(EIO),
        ("etime", "") => Fault::Error(62),
        ("eremoteio", "") => Fault::Error(121),
        ("eacces", "") => Fault::Error(EACCES),
        ("ebusy", "") => Fault::Error(EBUSY),
        ("einval", "") => Fault::Error(EINVAL),
        ("slow", seconds) => Fault::Slow(micros(number(seconds)?).max(0)),
        ("block", "") => Fault::Block,
        ("off", "") => return Ok(None),
        _ => return Err(format!("unknown fault {text:?}")),
    }))
}
