//! The PCI devices, and the files that amdgpu adds to a card's folder.

use crate::card::Card;
use crate::directive::amd::keys::{Address, Revision};
use crate::directive::amd::{EACCES, EIO, EPERM, Pci};
use crate::metrics::{self, Moment};
use crate::tree::{Kind, Tree};
use crate::world::World;
use std::collections::BTreeMap;

pub fn add(tree: &mut Tree, world: &World) {
    let pci = |vendor, device, class, driver: Option<&str>| Pci {
        vendor,
        device,
        class,
        driver: driver.map(String::from),
    };
    let bridge = pci(0x1022, 0x14a4, 0x06_0000, None);
    let mut devices = BTreeMap::from([(Address::default(), (None, bridge))]);
    for &n in &world.nvidia {
        let address = Address { bus: n.wrapping_add(1), ..Address::default() };
        devices.insert(address, (None, pci(0x10de, 0x2331, 0x03_0200, Some("nvidia"))));
    }
    for card in world.cards.values().filter(|card| card.present) {
        let class = match card.keys.model {
            "mi300x" | "mi300a" => 0x12_0000,
            "radeon" => 0x03_0000,
            _ => 0x03_8000,
        };
        let own = pci(0x1002, card.keys.device.0, class, (!world.unloaded).then_some("amdgpu"));
        devices.insert(card.address(), (Some(card.n), own));
        if !card.keys.is_instinct() {
            let audio = pci(0x1002, 0xab30, 0x04_0300, Some("snd_hda_intel"));
            devices.insert(Address { function: 1, ..card.address() }, (None, audio));
        }
    }
    devices.extend(world.others.iter().map(|(&address, pci)| (address, (None, pci.clone()))));
    for (address, (owner, pci)) in devices {
        tree.owner = owner;
        device(tree, address, &pci);
    }
    for (index, card) in world.driven().enumerate() {
        tree.owner = Some(card.n);
        let at = folder(card.address());
        amdgpu(tree, card, &at);
        memory(tree, card, &at);
        hwmon(tree, card, &at, index + 2);
        if card.keys.ras {
            ras(tree, card, &at);
        }
        (0..card.render_nodes()).for_each(|partition| drm(tree, world, card, partition));
    }
    tree.owner = None;
}

fn folder(address: Address) -> String {
    format!("/sys/devices/pci{:04x}:{:02x}/{address}", address.domain, address.bus)
}

fn device(tree: &mut Tree, address: Address, pci: &Pci) {
    let (at, Pci { vendor, device, class, driver }) = (folder(address), pci);
    tree.link(format!("/sys/bus/pci/devices/{address}"), &at);
    tree.link(format!("{at}/subsystem"), "/sys/bus/pci");
    for prefix in ["", "subsystem_"] {
        tree.line(format!("{at}/{prefix}vendor"), format!("{vendor:#06x}"));
        tree.line(format!("{at}/{prefix}device"), format!("{device:#06x}"));
    }
    tree.line(format!("{at}/class"), format!("{class:#08x}"));
    tree.line(format!("{at}/revision"), "0x00");
    tree.line(format!("{at}/numa_node"), 0);
    tree.line(format!("{at}/power/control"), "on");
    tree.line(format!("{at}/power/runtime_status"), "active");
    tree.add(format!("{at}/power/autosuspend_delay_ms"), Kind::Refused(EIO));
    let mut uevent = String::new();
    if let Some(driver) = driver {
        tree.link(format!("{at}/driver"), &format!("/sys/bus/pci/drivers/{driver}"));
        tree.link(format!("/sys/bus/pci/drivers/{driver}/{address}"), &at);
        uevent = format!("DRIVER={driver}\n");
    }
    uevent += &format!("PCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{device:04X}\n");
    tree.line(format!("{at}/uevent"), format!("{uevent}PCI_SLOT_NAME={address}"));
}

fn sensor(tree: &mut Tree, path: String, value: fn(&Moment) -> u64) {
    tree.add(path, Kind::Firmware(Box::new(move |now| format!("{}\n", value(now)).into())));
}

fn amdgpu(tree: &mut Tree, card: &Card, at: &str) {
    let keys = &card.keys;
    tree.add(format!("{at}/gpu_metrics"), Kind::Firmware(Box::new(metrics::card)));
    sensor(tree, format!("{at}/gpu_busy_percent"), |now| now.percent());
    if keys.model != "strix-halo" {
        sensor(tree, format!("{at}/mem_busy_percent"), |now| now.memory_percent());
        let id = card.unique_id();
        let text = if id == 0 { String::new() } else { format!("{id:016x}\n") };
        tree.add(format!("{at}/unique_id"), Kind::Text(text));
    }
    if !keys.is_instinct() {
        sensor(tree, format!("{at}/vcn_busy_percent"), |now| now.video_percent());
    }
    if keys.is_instinct() && !keys.is_apu() {
        let name = String::from_utf8_lossy(keys.name.as_deref().unwrap_or_default());
        tree.line(format!("{at}/product_name"), name);
    }
    if keys.is_mi300() {
        let mode = Kind::Text(keys.partition.to_uppercase() + "\n");
        let mode = if keys.resetting { Kind::Refused(EPERM) } else { mode };
        tree.add(format!("{at}/current_compute_partition"), mode);
        tree.line(format!("{at}/current_memory_partition"), "NPS1");
    }
    if keys.runtime_pm != "off" {
        tree.line(format!("{at}/power/control"), "auto");
        tree.line(format!("{at}/power/autosuspend_delay_ms"), keys.autosuspend);
        tree.add(format!("{at}/power/runtime_status"), Kind::RuntimeStatus);
    }
}

fn memory(tree: &mut Tree, card: &Card, at: &str) {
    let loads: u64 = card.processes.iter().map(|process| process.load.mib).sum();
    let (vram, gtt) = if card.uses_gtt() { (0, loads) } else { (loads, 0) };
    if card.keys.model != "mi300a" {
        for name in ["vram", "vis_vram"] {
            tree.line(format!("{at}/mem_info_{name}_total"), card.keys.memory << 20);
            tree.line(format!("{at}/mem_info_{name}_used"), (card.keys.reserve + vram) << 20);
        }
    }
    tree.line(format!("{at}/mem_info_gtt_total"), card.keys.gtt << 20);
    tree.line(format!("{at}/mem_info_gtt_used"), (14 + gtt) << 20);
}

fn hwmon(tree: &mut Tree, card: &Card, device: &str, index: usize) {
    let (at, model) = (format!("{device}/hwmon/hwmon{index}"), card.keys.model);
    tree.link(format!("/sys/class/hwmon/hwmon{index}"), &at);
    tree.link(format!("{at}/device"), device);
    tree.line(format!("{at}/name"), "amdgpu");
    tree.line(format!("{at}/power1_label"), "PPT");
    let powers: &[&str] = match model {
        "mi300x" | "mi300a" => &["input"],
        "mi250-second" => &[],
        "strix-halo" => &["average", "input"],
        _ => &["average"],
    };
    for name in powers {
        sensor(tree, format!("{at}/power1_{name}"), |now| now.watts() * 1_000_000);
    }
    if model != "strix-halo" {
        let limits = [("", card.keys.limit), ("_min", 0)];
        let defaults = ["_default", "_max"].map(|name| (name, card.keys.default_limit));
        for (name, watts) in limits.into_iter().chain(defaults) {
            let text = format!("{}\n", if model == "mi250-second" { 0 } else { watts * 1_000_000 });
            let answer = Box::new(move |_: &Moment| text.clone().into());
            tree.add(format!("{at}/power1_cap{name}"), Kind::Firmware(answer));
        }
    }
    if !card.keys.is_mi300() {
        tree.line(format!("{at}/temp1_label"), "edge");
        sensor(tree, format!("{at}/temp1_input"), |now| now.edge() * 1000);
    }
    if model != "strix-halo" {
        tree.line(format!("{at}/temp2_label"), "junction");
        sensor(tree, format!("{at}/temp2_input"), |now| now.hotspot() * 1000);
        tree.line(format!("{at}/temp2_crit"), 100_000);
        tree.line(format!("{at}/temp3_label"), "mem");
        sensor(tree, format!("{at}/temp3_input"), |now| now.memory_temperature() * 1000);
        tree.line(format!("{at}/temp3_crit"), 94_000);
    }
}

fn ras(tree: &mut Tree, card: &Card, at: &str) {
    let keys = &card.keys;
    let counts = match keys.resetting {
        true => "Query currently inaccessible\n".into(),
        false => format!("ue: {}\nce: {}\nde: {}\n", keys.ecc, keys.corrected, keys.deferred),
    };
    tree.add(format!("{at}/ras/umc_err_count"), Kind::Ras(counts));
    tree.line(format!("{at}/ras/features"), "feature mask: 0x00000001");
    let flags = [("R", keys.retired_pages), ("P", keys.pending_pages), ("F", keys.failed_pages)];
    let flags = flags.map(|(flag, count)| flag.repeat(count)).concat();
    let page = |(index, flag)| format!("{:#010x} : 0x00001000 : {flag}\n", 0x4000 + index);
    let pages = flags.chars().enumerate().map(page).collect();
    tree.add(format!("{at}/ras/gpu_vram_bad_pages"), Kind::Text(pages));
}

/// The first partition has the card's own DRM device, and each other a platform device.
fn drm(tree: &mut Tree, world: &World, card: &Card, partition: u8) {
    let minor = world.render_minor(card, partition);
    let at = match partition {
        0 => folder(card.address()),
        _ => format!("/sys/devices/platform/amdgpu_xcp_{}", minor - 129),
    };
    for (name, minor) in
        [(format!("card{}", minor - 128), minor - 128), (format!("renderD{minor}"), minor)]
    {
        tree.link(format!("/sys/class/drm/{name}"), &format!("{at}/drm/{name}"));
        tree.link(format!("{at}/drm/{name}/device"), &at);
        tree.line(format!("{at}/drm/{name}/dev"), format!("226:{minor}"));
        let error = match card.access[usize::from(partition)] {
            "missing" => continue,
            "denied" => Some(EACCES),
            "cgroup" => Some(EPERM),
            _ => None,
        };
        tree.add(format!("/dev/dri/{name}"), Kind::Device(error));
    }
    if card.keys.metrics == Revision(1, 9) && partition < card.keys.partitions() {
        let answer = Box::new(move |now: &Moment| metrics::partition(now, partition));
        tree.add(format!("{at}/xcp/xcp_metrics"), Kind::Firmware(answer));
    }
}
