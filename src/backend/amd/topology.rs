//! Which GPUs there are, from the nodes of KFD, the compute driver.
//!
//! A node is what a job can be given: a whole GPU, a partition of one, or one die of an MI250.

use super::VENDOR;
use super::files::{self, Files, field, nonsense};
use crate::backend::{Calls, device_id, pci};
use crate::model::{DeviceId, Fault, FaultKind, Listing, Probe};
use std::path::{Path, PathBuf};

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
/// It changes whenever the nodes do.
pub const GENERATION: &str = "/sys/class/kfd/kfd/topology/generation_id";
/// The PCI device ids of the MI250X and the MI250, each of which is two PCI devices.
const TWO_DIES: [u32; 2] = [0x7408, 0x740c];

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub listing: Listing,
    /// Names its files in each process's folder.
    pub gpu_id: Probe<u64>,
    /// `None` unless its card is divided.
    pub partition: Option<usize>,
    /// The number of its compute dies.
    pub xccs: usize,
    /// The memory that a job can have, or 0.
    pub bytes: u64,
    /// Such as `gfx942`.
    pub target: String,
    may_open: bool,
}

/// The nodes of one PCI device.
pub type Die = Vec<Node>;

pub struct Topology {
    /// Each card's dies, of which the first knows the card's power.
    pub cards: Vec<Probe<Vec<Die>>>,
    pub listing: Vec<Listing>,
}

/// Whether KFD offers this process a GPU. If it does not answer, a worker will say so.
pub fn has_compute_gpu() -> bool {
    let is_gpu = |node: &PathBuf| files::number(&node.join("gpu_id")).is_ok_and(|id| id != 0);
    let look = move |nodes: &Path| {
        Ok(files::numbered(nodes, "").is_ok_and(|all| all.iter().any(|(_, node)| is_gpu(node))))
    };
    let mut untimed = Calls::new(Default::default, Box::new(|_| {}), false);
    Files::default().run(Path::new(NODES), &mut untimed, look).unwrap_or(true)
}

/// The id of an undivided GPU, or of the card of one that is divided.
pub fn id_of(address: &str) -> String {
    format!("PCI-{}", address.replace([':', '.'], "-"))
}

/// Whether amdgpu has a GPU at this address.
pub fn is_driven(address: &str) -> bool {
    pci::folder(address).join("drm").exists()
}

pub fn sensors_folder(address: &str) -> Option<PathBuf> {
    let found = files::numbered(&pci::folder(address).join("hwmon"), "hwmon").ok()?;
    found.into_iter().next().map(|(_, folder)| folder)
}

pub const POWER_FILES: [&str; 2] = ["power1_average", "power1_input"];

impl Topology {
    pub fn read(files: &mut Files, calls: &mut Calls) -> Probe<Self> {
        let folders = files::numbered(Path::new(NODES), "").map_err(|fault| match fault.kind {
            FaultKind::Unsupported => Fault::new(
                FaultKind::NoDriver,
                "there is no /sys/class/kfd: the amdgpu kernel module is not loaded",
            ),
            kind => Fault::new(kind, format!("cannot list {NODES}: {fault}")),
        })?;
        let read = |(_, folder): &(u32, PathBuf)| Node::read(folder, files, calls).transpose();
        let mut nodes: Vec<Probe<Node>> = folders.iter().filter_map(read).collect();
        number_as_hip_does(&mut nodes);
        let (mut dies, mut faults) = (Vec::<Die>::new(), Vec::new());
        for node in nodes {
            let address = node.as_ref().map(|node| &node.listing.address);
            match (dies.iter().position(|die| Ok(&die[0].listing.address) == address), node) {
                (Some(die), Ok(node)) => dies[die].push(node),
                (None, Ok(node)) => dies.push(vec![node]),
                (_, Err(it)) => faults.push(Fault::new(it.kind, format!("AMD's KFD: {it}"))),
            }
        }
        for die in &mut dies {
            name_partitions(die, files, calls)?;
        }
        let listing = dies.iter().flatten().map(|node| node.listing.clone()).collect();
        // Each partition of a card that a cgroup denies gives the same fault.
        faults.dedup();
        let cards = pair(dies).into_iter().map(Ok).chain(faults.into_iter().map(Err));
        Ok(Self { cards: cards.collect(), listing })
    }
}

impl Node {
    /// `None` for a CPU. It is taken for a partition until its card's other nodes are known.
    fn read(folder: &Path, files: &mut Files, calls: &mut Calls) -> Probe<Option<Self>> {
        let gpu_id = files.number(&folder.join("gpu_id"), calls);
        if gpu_id == Ok(0) {
            return Ok(None);
        }
        let path = folder.join("properties");
        let text = files.text(&path, calls)?;
        let needed = |name| field(&text, name).ok_or_else(|| nonsense(&path));
        if needed("simd_count")? == 0 {
            return Ok(None);
        }
        let (domain, location) = (needed("domain")?, needed("location_id")?);
        let (bus, slot, function) = (location >> 8, location >> 3 & 0x1f, location & 7);
        let at = |function: u64| format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}");
        // A partition's number stands where a PCI device has its function.
        let (address, partition) =
            if is_driven(&at(function)) { (at(function), 0) } else { (at(0), function) };
        let bank = files.text(&folder.join("mem_banks/0/properties"), calls).unwrap_or_default();
        let version = field(&text, "gfx_target_version").unwrap_or(0);
        let render_node = format!("/dev/dri/renderD{}", needed("drm_render_minor")?);
        Ok(Some(Self {
            listing: Listing {
                device: device_id(id_of(&address))?,
                address,
                number: None,
                serial: field(&text, "unique_id").filter(|id| *id != 0),
                model: needed("device_id")? as u16,
            },
            gpu_id,
            partition: Some(partition as usize),
            xccs: field(&text, "num_xcc").unwrap_or(0).min(64) as usize,
            bytes: field(&bank, "size_in_bytes").unwrap_or(0),
            target: format!("gfx{}{}{:x}", version / 10000, version / 100 % 100, version % 100),
            may_open: files::may_open(&render_node),
        }))
    }

    pub fn id(&self) -> &DeviceId {
        &self.listing.device
    }
}

/// HIP counts the nodes that a process may open. If this one may open none, it merely lacks the
/// group that jobs have. Beyond a node that cannot be read, the count is unknown.
fn number_as_hip_does(nodes: &mut [Probe<Node>]) {
    let may_open_none = !nodes.iter().flatten().any(|node| node.may_open);
    let is_known =
        |node: &&mut Probe<Node>| !matches!(node, Err(it) if it.kind != FaultKind::NoPermission);
    let known = nodes.iter_mut().take_while(is_known).flatten();
    for (number, node) in (0..).zip(known.filter(|node| node.may_open || may_open_none)) {
        node.listing.number = Some(number);
    }
}

fn name_partitions(die: &mut Die, files: &mut Files, calls: &mut Calls) -> Probe<()> {
    // A cgroup can hide all partitions but the first.
    let mode = pci::folder(&die[0].listing.address).join("current_compute_partition");
    let is_divided = die.iter().any(|node| node.partition != Some(0))
        || files.text(&mode, calls).is_ok_and(|mode| mode.ends_with("PX") && mode != "SPX");
    for node in die {
        node.partition = node.partition.filter(|_| is_divided);
        if let Some(partition) = node.partition {
            node.listing.device = device_id(format!("{}/{partition}", node.id()))?;
        }
    }
    Ok(())
}

pub fn is_one_of_two_dies(node: &Node) -> bool {
    TWO_DIES.contains(&node.listing.model.into())
}

/// An MI250's first die gives the power of both. The second, which gives none, is the next on the
/// bus. It is looked for there, since KFD may hide it.
fn pair(dies: Vec<Die>) -> Vec<Vec<Die>> {
    let mut cards: Vec<Vec<Die>> = dies.into_iter().map(|die| vec![die]).collect();
    if !cards.iter().any(|card| is_one_of_two_dies(&card[0][0])) {
        return cards;
    }
    let mut addresses = pci::addresses(VENDOR);
    addresses.retain(|it| pci::number(it, "device").is_some_and(|id| TWO_DIES.contains(&id)));
    let has_power = |address: &str| {
        sensors_folder(address).is_some_and(|at| POWER_FILES.iter().any(|it| at.join(it).exists()))
    };
    for two in addresses.windows(2).filter(|two| has_power(&two[0]) && !has_power(&two[1])) {
        let find =
            |address: &str| cards.iter().position(|card| card[0][0].listing.address == address);
        if let (Some(first), Some(second)) = (find(&two[0]), find(&two[1])) {
            let die = cards[second][0].clone();
            cards[first].push(die);
            cards.remove(second);
        }
    }
    cards
}
