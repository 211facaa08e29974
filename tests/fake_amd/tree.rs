//! The files, folders and links of the machine, by their real paths.

use crate::directive::amd::Fault;
use crate::metrics::Moment;
use crate::world::World;
use crate::{hip, kfd, pci};
use std::collections::BTreeMap;
use std::fmt::Display;

pub const ENOENT: i32 = 2;
pub const ENOTDIR: i32 = 20;

/// Whatever starts so comes from the world, and never from the host.
const ROOTS: [&str; 11] = [
    "/dev/dri",
    "/dev/fake-hip-devices",
    "/dev/kfd",
    "/sys/bus/pci",
    "/sys/class/drm",
    "/sys/class/hwmon",
    "/sys/class/kfd",
    "/sys/devices/pci",
    "/sys/devices/platform/amdgpu",
    "/sys/devices/virtual/kfd",
    "/sys/module/amdgpu",
];

pub fn covers(path: &[u8]) -> bool {
    ROOTS.iter().any(|root| path.starts_with(root.as_bytes()))
}

pub type Answer = Box<dyn Fn(&Moment) -> Vec<u8> + Send>;

pub enum Kind {
    Folder,
    /// To an absolute path that has no link in it.
    Link(String),
    /// With the error that opening it gives, if any.
    Device(Option<i32>),
    Text(String),
    /// Opens, but gives this error when read.
    Refused(i32),
    /// Needs the card awake and out of reset.
    Firmware(Answer),
    /// Queries the hardware too, but answers in a reset.
    Ras(String),
    RuntimeStatus,
}

pub struct Entry {
    pub owner: Option<u8>,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Tree {
    pub entries: BTreeMap<String, Entry>,
    /// The card to which new entries belong.
    pub owner: Option<u8>,
}

impl Tree {
    pub fn of(world: &World) -> Self {
        let mut tree = Self::default();
        for folder in ["/sys/bus/pci/devices", "/sys/class/drm", "/sys/class/hwmon"] {
            tree.add(folder, Kind::Folder);
        }
        tree.add("/dev/fake-hip-devices", Kind::Text(hip::listing(world)));
        pci::add(&mut tree, world);
        kfd::add(&mut tree, world);
        let is_missing =
            |path: &str, entry: &Entry| world.fault(entry.owner, path) == Some(&Fault::Missing);
        let missing = tree.entries.iter().filter(|(path, entry)| is_missing(path, entry));
        for gone in missing.map(|(path, _)| format!("{path}/")).collect::<Vec<_>>() {
            tree.entries.retain(|path, _| !format!("{path}/").starts_with(&gone));
        }
        tree
    }

    /// Adds the folders above it too.
    pub fn add(&mut self, path: impl Into<String>, kind: Kind) {
        let path = path.into();
        let parent = &path[..path.rfind('/').unwrap()];
        if !parent.is_empty() && !self.entries.contains_key(parent) {
            self.entries.insert(parent.into(), Entry { owner: None, kind: Kind::Folder });
            self.add(parent, Kind::Folder);
        }
        let owner = self.owner.filter(|_| !matches!(kind, Kind::Folder));
        self.entries.insert(path, Entry { owner, kind });
    }

    /// A file of one line.
    pub fn line(&mut self, path: impl Into<String>, value: impl Display) {
        self.add(path, Kind::Text(format!("{value}\n")));
    }

    pub fn link(&mut self, path: impl Into<String>, target: &str) {
        if !self.entries.contains_key(target) {
            self.add(target, Kind::Folder);
        }
        self.add(path, Kind::Link(target.into()));
    }

    /// The real path and its entry. A link at the end is followed only if `follow` is set.
    pub fn find(&self, path: &str, follow: bool) -> Result<(&str, &Entry), i32> {
        let mut real = String::new();
        let mut parts = path.split('/').skip(1).peekable();
        while let Some(part) = parts.next() {
            match part {
                "" | "." => continue,
                ".." => real.truncate(real.rfind('/').unwrap_or(0)),
                name => real = format!("{real}/{name}"),
            }
            match (&self.entries.get(&real).ok_or(ENOENT)?.kind, parts.peek().is_some()) {
                (Kind::Link(target), more) if more || follow => real.clone_from(target),
                (Kind::Folder, _) | (_, false) => {}
                _ => return Err(ENOTDIR),
            }
        }
        self.entries.get_key_value(&real).map(|(path, entry)| (&**path, entry)).ok_or(ENOENT)
    }

    /// Sysfs lists a folder by a hash of the names, which is in no useful order.
    pub fn list(&self, folder: &str) -> Vec<(&str, &Kind)> {
        let inside = self.entries.range(format!("{folder}/")..format!("{folder}0"));
        let named = inside.map(|(path, entry)| (&path[folder.len() + 1..], &entry.kind));
        let mut list: Vec<_> = named.filter(|(name, _)| !name.contains('/')).collect();
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x9e37_79b1);
        list.sort_by_key(|(name, _)| name.bytes().fold(1, mix));
        list
    }
}

/// A link's text, which in sysfs is relative and always ends with the target's name.
pub fn relative(link: &str, target: &str) -> String {
    let (from, to): (Vec<_>, Vec<_>) = (link.split('/').collect(), target.split('/').collect());
    let folders = from[..from.len() - 1].iter().zip(&to[..to.len() - 1]);
    let shared = folders.take_while(|(a, b)| a == b).count();
    "../".repeat(from.len() - 1 - shared) + &to[shared..].join("/")
}
