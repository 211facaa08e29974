//! What the firmware reports, and the binary tables that hold it.

use crate::card::{Card, Counters};
use crate::directive::Micros;
use crate::directive::amd::keys::Revision;
use crate::kfd;
use crate::world::World;
use std::ops::Range;

// A field is `name:bytes` or `name:bytes*count`, aligned as in C. `_` stands for fields that are
// left all ones. In an attribute table, `name:bytes*count@id/unit`.
const V1_1: &str = "edge:2 hotspot:2 mem:2 _:2*3 gfx:2 umc:2 mm:2 watts:2 energy:8 clock:8 _:2*14
    throttle:4 _:2*4 gfx_acc:4 mem_acc:4 _:2*4";
const MI300: &str = "hotspot:2 mem:2 _:2 watts:2 gfx:2 umc:2";
const V1_4: &str = "energy:8 clock:8 throttle:4 _:4 _:2*4 gfx_acc:4 mem_acc:4 _:8*5";
const V1_6: &str =
    "energy:8 clock:8 ticks:4 throttle:4*5 _:4 _:2*4 gfx_acc:4 mem_acc:4 _:8*5 _:4*2 _:8*16";
const CLOCKS: &str = "stamp:8 _:2*21";
const V1_9: &str = "hotspot:2@0/2 mem:2@1/2 _:2@2/2 watts:2@3/3 gfx:2@4/10 umc:2@5/10 _:8@6/8
    energy:8@7/0 clock:8@8/4 ticks:8@9/0 throttle:4@10/0 throttle:4@11/0 throttle:4@12/0
    throttle:4@13/0 throttle:4@14/0 _:4@15/0 _:2@16/0 _:2@17/7 _:2@18/0 _:2@19/6 gfx_acc:4@20/10
    mem_acc:4@21/10 _:8@22/10 _:8@23/8 _:8@24/0 _:8@25/0 _:8@26/0 _:4@27/0 _:4@28/0 _:8*8@29/9
    _:8*8@30/9 _:2*8@31/0 stamp:8@32/5 _:2*8@33/1 _:2*4@34/1 _:2*4@35/1 _:2*4@36/1 _:2@37/1 _:4@39/0";
const XCC_ATTRIBUTES: &str = "xcc:4*8@40/10 _:2*40@41/10 vcn:2*4@42/10 xcc_acc:8*8@43/10
    _:8*8@44/0 _:8*8@45/0 _:8*8@46/0 _:8*8@47/0";
const V3_0: &str = "centidegrees:2*2 _:2*17 gfx:2 mm:2 _:2*28 clock:8 milliwatts:4 _:2 milliwatts:4
    _:4*3 _:2*45 throttle:4*7 _:4";

/// A card at the time of a read.
pub struct Moment<'a> {
    pub world: &'a World,
    pub card: &'a Card,
    pub now: Micros,
    /// Whether it shows a load that is only its own waking.
    pub waking: bool,
}

impl Moment<'_> {
    pub fn percent(&self) -> u64 {
        let stuck = self.card.keys.sticky && kfd::listed(self.card).any(|it| it.queues > 0);
        if stuck || self.waking { 100 } else { percent(self.card.busy(self.now)) }
    }

    pub fn memory_percent(&self) -> u64 {
        percent(self.card.busy(self.now)) / 2
    }

    pub fn video_percent(&self) -> u64 {
        percent(self.card.video(self.now))
    }

    pub fn watts(&self) -> u64 {
        self.world.package(self.card).map(|die| die.watts(self.now)).sum::<f64>().round() as u64
    }

    pub fn edge(&self) -> u64 {
        self.card.keys.temperature
    }

    pub fn hotspot(&self) -> u64 {
        self.edge() + if self.card.keys.is_mi300() { 0 } else { 7 }
    }

    pub fn memory_temperature(&self) -> u64 {
        self.edge().saturating_sub(4)
    }

    /// Element `index` of a field, in a table or part of one that is about these XCCs.
    fn value(
        &self,
        counters: &Counters,
        name: &str,
        index: usize,
        xccs: &Range<usize>,
    ) -> Option<u64> {
        let (keys, xcc) = (&self.card.keys, xccs.start + index);
        let has_xcc = keys.xcc_counters && xccs.contains(&xcc);
        let dies = self.world.package(self.card);
        Some(match name {
            _ if keys.blank => return None,
            "edge" => self.edge(),
            "centidegrees" => self.edge() * 100,
            "hotspot" => self.hotspot(),
            "mem" => self.memory_temperature(),
            "gfx" => self.percent(),
            "umc" => self.percent() / 2,
            "mm" if !keys.is_instinct() => self.video_percent(),
            "vcn" if index < xccs.len().div_ceil(2) => self.video_percent(),
            "watts" => self.watts(),
            "milliwatts" => self.watts() * 1000,
            "energy" => dies.map(|die| die.counters(self.now).energy).sum::<f64>() as u64,
            "clock" => self.uptime() * 1000,
            "stamp" => self.uptime() / 1000 * 100_000,
            "ticks" => counters.ticks as u64,
            "throttle" => 0,
            "gfx_acc" if keys.is_instinct() => counters.activity.round() as u64,
            "mem_acc" if keys.is_instinct() => (counters.activity / 2.0) as u64,
            "partitions" => keys.partitions().into(),
            "xcc" if has_xcc => percent(self.card.xcc_busy(xcc, self.now)),
            "xcc_acc" if has_xcc => counters.xccs[xcc].round() as u64,
            _ => return None,
        })
    }

    /// In microseconds. Every fake machine booted at the same time.
    fn uptime(&self) -> u64 {
        self.now as u64 - 1_700_000_000_000_000
    }

    fn xccs(&self, partition: u8) -> Range<usize> {
        let each = self.card.xccs_per_partition();
        let start = usize::from(partition) * each;
        start..(start + each).min(self.card.keys.xccs.into())
    }

    fn append(&self, table: &mut Vec<u8>, fields: &str, xccs: Range<usize>) {
        let counters = self.card.counters(self.now);
        let pair = |text: &str, separator| -> (usize, usize) {
            let (first, second) = text.split_once(separator).unwrap_or((text, "1"));
            (first.parse().unwrap(), second.parse().unwrap())
        };
        for field in fields.split_whitespace() {
            let (name, shape) = field.split_once(':').unwrap();
            let (shape, attribute) = shape.split_once('@').unwrap_or((shape, ""));
            let (bytes, count) = pair(shape, '*');
            if attribute.is_empty() {
                table.resize(table.len().next_multiple_of(bytes), 0xff);
            } else {
                let ((id, unit), kind) = (pair(attribute, '/'), 2 * bytes.ilog2() as usize);
                table.extend(((unit << 24 | kind << 20 | id << 10 | count) as u64).to_le_bytes());
            }
            for index in 0..count {
                let value = self.value(&counters, name, index, &xccs).unwrap_or(u64::MAX);
                table.extend(&value.to_le_bytes()[..bytes]);
            }
        }
    }

    fn attributes(&self, revision: Revision, fields: &str, xccs: Range<usize>) -> Vec<u8> {
        let mut table = vec![0; 4];
        table.extend((fields.split_whitespace().count() as i32).to_le_bytes());
        self.append(&mut table, fields, xccs);
        with_header(table, revision)
    }
}

fn percent(fraction: f64) -> u64 {
    (fraction * 100.0).round() as u64
}

fn with_header(mut table: Vec<u8>, Revision(format, content): Revision) -> Vec<u8> {
    let [low, high] = (table.len() as u16).to_le_bytes();
    table[..4].copy_from_slice(&[low, high, format, content]);
    table
}

/// `gpu_metrics`.
pub fn card(now: &Moment) -> Vec<u8> {
    let (revision, all) = (now.card.keys.metrics, 0..now.card.keys.xccs.into());
    let v1_7 = format!("{MI300} _:8 {V1_6} _:2*9 {CLOCKS} partitions:2");
    // The fields, and for a table with `xcp_stats` its JPEG engines and further arrays.
    let (fields, partitions) = match revision {
        Revision(1, 1) => (V1_1.into(), None),
        Revision(1, 2) => (format!("{V1_1} stamp:8"), None),
        Revision(1, 3) => (format!("{V1_1} stamp:8 _:2*4 throttle:8"), None),
        Revision(1, 4) => (format!("{MI300} vcn:2*4 {V1_4} _:8*16 {CLOCKS}"), None),
        Revision(1, 5) => (format!("{MI300} vcn:2*4 _:2*32 {V1_4} _:4*2 _:8*16 {CLOCKS}"), None),
        Revision(1, 6) => (format!("{MI300} {V1_6} {CLOCKS} partitions:2"), Some((32, 0))),
        Revision(1, 7) => (v1_7, Some((32, 8))),
        Revision(1, 8) => (v1_7, Some((40, 32))),
        Revision(1, 9) => {
            let fields = format!("{V1_9} {XCC_ATTRIBUTES} _:2*8@48/2 _:2*4@50/2 _:2*8@51/2");
            return now.attributes(revision, &fields, all);
        }
        Revision(3, 0) => (V3_0.into(), None),
        // Read by any known layout, this gives figures that are plausible and wrong.
        _ => return with_header([7, 0].repeat(2000), revision),
    };
    let mut table = vec![0; 4];
    now.append(&mut table, &fields, all);
    if let Some((jpeg, more)) = partitions {
        let stats = format!("_:8*0 xcc:4*8 _:2*{jpeg} vcn:2*4 xcc_acc:8*8 _:8*{more}");
        (0..8).for_each(|partition| now.append(&mut table, &stats, now.xccs(partition)));
        now.append(&mut table, "_:4", 0..0);
    }
    table.resize(table.len().next_multiple_of(8), 0xff);
    with_header(table, revision)
}

/// `xcp/xcp_metrics`.
pub fn partition(now: &Moment, partition: u8) -> Vec<u8> {
    let clocks = "_:2*8@33/1 _:2*4@34/1 _:2*4@35/1 _:2*4@36/1 _:2@37/1";
    let fields = format!("{clocks} {XCC_ATTRIBUTES} ticks:8@9/0 stamp:8@32/5");
    now.attributes(Revision(1, 1), &fields, now.xccs(partition))
}
