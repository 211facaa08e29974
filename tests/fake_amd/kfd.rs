//! KFD's topology, and its folder for each compute process.

use crate::card::Card;
use crate::directive::COMPUTE;
use crate::directive::amd::{EPERM, Process};
use crate::tree::{Kind, Tree};
use crate::world::World;
use std::collections::{BTreeMap, BTreeSet};

const KFD: &str = "/sys/devices/virtual/kfd/kfd";

/// The properties of every node, in the kernel's order.
const PROPERTIES: &str = "cpu_cores_count simd_count mem_banks_count caches_count io_links_count
    p2p_links_count cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb
    num_gws wave_front_size array_count simd_arrays_per_engine cu_per_simd_array simd_per_cu
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain drm_render_minor
    hive_id num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues
    cwsr_size ctl_stack_size";
const GPU_PROPERTIES: &str = "max_engine_clk_fcompute local_mem_size fw_version capability
    capability2 debug_prop sdma_fw_version unique_id num_xcc";

/// Each GPU node, as its card and partition.
pub fn nodes(world: &World) -> impl Iterator<Item = (&Card, u8)> {
    world.driven().flat_map(|card| (0..card.keys.partitions()).map(move |index| (card, index)))
}

pub fn add(tree: &mut Tree, world: &World) {
    if world.unloaded || world.cards.is_empty() {
        return;
    }
    tree.line("/sys/module/amdgpu/initstate", "live");
    tree.add("/dev/kfd", Kind::Device(None));
    tree.link("/sys/class/kfd/kfd", KFD);
    tree.add(format!("{KFD}/proc"), Kind::Folder);
    tree.line(format!("{KFD}/topology/generation_id"), nodes(world).count() + 1);
    tree.line(
        format!("{KFD}/topology/system_properties"),
        "platform_oem 0\nplatform_id 0\nplatform_rev 0",
    );
    let cpus = usize::from(world.cpu_nodes.unwrap_or(2));
    for index in 0..cpus {
        let values = [("cpu_cores_count", 48), ("cpu_core_id_base", 48 * index as u64)];
        node(tree, index, (0, ""), properties("", &values), (0, 256 << 30), false);
    }
    for (index, (card, partition)) in nodes(world).enumerate() {
        tree.owner = Some(card.n);
        gpu(tree, world, cpus + index, card, partition);
    }
    processes(tree, world);
}

fn properties(more: &str, values: &[(&str, u64)]) -> String {
    let names = PROPERTIES.split_whitespace().chain(more.split_whitespace());
    let line = |name| {
        let given = values.iter().chain(&[("mem_banks_count", 1)]).find(|it| it.0 == name);
        format!("{name} {}\n", given.map_or(0, |it| it.1))
    };
    names.map(line).collect::<String>() + "max_engine_clk_ccompute 2400\n"
}

fn gpu(tree: &mut Tree, world: &World, index: usize, card: &Card, partition: u8) {
    let (keys, address) = (&card.keys, card.address());
    let location = [address.bus, address.device << 3 | address.function | partition];
    let (simds, wave) = if keys.is_instinct() { (4, 64) } else { (2, 32) };
    let values = [
        ("simd_count", simds * u64::from(keys.units / u32::from(keys.partitions()))),
        ("simd_per_cu", simds),
        ("wave_front_size", wave),
        ("max_waves_per_simd", 8),
        ("lds_size_in_kb", 64),
        ("gfx_target_version", keys.target.into()),
        ("vendor_id", 0x1002),
        ("device_id", keys.device.0),
        ("location_id", u16::from_be_bytes(location).into()),
        ("domain", address.domain.into()),
        ("drm_render_minor", world.render_minor(card, partition).into()),
        ("max_engine_clk_fcompute", 2100),
        ("unique_id", card.partition_id(partition)),
        ("num_xcc", card.xccs_per_partition() as u64),
    ];
    let name = if keys.model.starts_with("mi2") { "aldebaran" } else { "ip discovery" };
    let denied = card.access[usize::from(partition)] == "cgroup";
    let text = properties(GPU_PROPERTIES, &values);
    node(tree, index, (card.gpu_id(partition), name), text, (1, card.partition_bytes()), denied);
}

fn node(
    tree: &mut Tree,
    index: usize,
    (gpu_id, name): (u32, &str),
    properties: String,
    (heap, bytes): (u8, u64),
    denied: bool,
) {
    let at = format!("{KFD}/topology/nodes/{index}");
    let bank =
        format!("heap_type {heap}\nsize_in_bytes {bytes}\nflags 0\nwidth 4096\nmem_clk_max 1300\n");
    for (file, text) in [
        ("gpu_id", format!("{gpu_id}\n")),
        ("name", format!("{name}\n")),
        ("properties", properties),
        ("mem_banks/0/properties", bank),
    ] {
        tree.add(
            format!("{at}/{file}"),
            if denied { Kind::Refused(EPERM) } else { Kind::Text(text) },
        );
    }
    for folder in ["caches", "io_links", "p2p_links", "perf"] {
        tree.add(format!("{at}/{folder}"), Kind::Folder);
    }
}

pub fn listed(card: &Card) -> impl Iterator<Item = &Process> {
    card.processes.iter().filter(|process| process.load.lists & COMPUTE != 0)
}

fn processes(tree: &mut Tree, world: &World) {
    let all = world.driven().flat_map(listed);
    let contexts: BTreeSet<_> = all.flat_map(|it| [(it.pid, None), (it.pid, it.context)]).collect();
    let mut queues = BTreeMap::<u32, u32>::new();
    for (pid, context) in contexts {
        let inner = context.map(|n| format!("/context_{n}")).unwrap_or_default();
        let at = format!("{KFD}/proc/{pid}{inner}");
        tree.owner = None;
        tree.line(format!("{at}/pasid"), 0);
        tree.add(format!("{at}/queues"), Kind::Folder);
        for (card, partition) in nodes(world) {
            tree.owner = Some(card.n);
            let (id, key) = (card.gpu_id(partition), (pid, context, partition));
            let own = listed(card).find(|it| (it.pid, it.context, it.partition) == key);
            tree.line(format!("{at}/vram_{id}"), own.map_or(0, |it| it.load.listed_mib() << 20));
            tree.line(format!("{at}/sdma_{id}"), 0);
            tree.line(format!("{at}/stats_{id}/evicted_ms"), 0);
            if card.keys.is_instinct() {
                let units = f64::from(card.keys.units / u32::from(card.keys.partitions()));
                let part = own.map_or(0.0, |it| it.load.wave.busy * it.load.fills[0]);
                tree.line(format!("{at}/stats_{id}/cu_occupancy"), (units * part).round());
            }
            for _ in 0..own.map_or(0, |it| it.queues) {
                let next = queues.entry(pid).or_default();
                // These three have no newline.
                for (name, value) in [("gpuid", id), ("size", 1 << 20), ("type", 0)] {
                    tree.add(format!("{at}/queues/{next}/{name}"), Kind::Text(value.to_string()));
                }
                *next += 1;
            }
        }
    }
}
