//! `gpu_metrics`, the binary table in which a card's firmware gives its figures.
//!
//! It is little-endian, and starts with its size in two bytes, its format and its revision. A value
//! of all ones is none. The layouts are those of Linux's `kgd_pp_interface.h`.

#[cfg(test)]
mod tests;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub percent: Option<u64>,
    pub watts: Option<u64>,
    /// In units of 2^-16 J.
    pub energy: Option<u64>,
    /// The firmware adds its busy percentage to this each millisecond, and 1 to `ticks`.
    pub activity: Option<u64>,
    pub ticks: Option<u64>,
    /// `percent` and `activity` for each compute die.
    xcc_percents: Vec<Option<u64>>,
    xcc_activities: Vec<Option<u64>>,
    /// How many entries each partition has in those, where that is not its number of dies.
    xcc_room: Option<usize>,
}

/// The tables of fixed layout have room for this many partitions, each with this many dies.
const ROOM: usize = 8;

/// Where a table of fixed layout has its values.
struct Layout {
    size: usize,
    percent: usize,
    watts: usize,
    energy: usize,
    activity: usize,
    ticks: Option<usize>,
    /// Where the first partition starts, the length of each, and where in it the counters are.
    partitions: Option<(usize, usize, usize)>,
}

fn layout(revision: u8) -> Option<Layout> {
    let (size, energy, activity, ticks, partitions) = match revision {
        1 => (96, 24, 80, None, None),
        2 => (104, 24, 80, None, None),
        3 => (120, 24, 80, None, None),
        4 => (288, 24, 56, None, None),
        5 => (360, 88, 120, None, None),
        6 => (1664, 16, 68, Some(32), Some((312, 168, 104))),
        7 => (2208, 24, 76, Some(40), Some((344, 232, 104))),
        8 => (3872, 24, 76, Some(40), Some((344, 440, 120))),
        _ => return None,
    };
    let (percent, watts) = if revision <= 3 { (16, 22) } else { (12, 10) };
    Some(Layout { size, percent, watts, energy, activity, ticks, partitions })
}

impl Table {
    /// `None` for a table that is cut off or malformed, or whose revision is unknown.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let &[low, high, format, revision] = file.first_chunk()?;
        let table = file.get(..u16::from_le_bytes([low, high]).into())?;
        match (format, revision) {
            (1, 9) => Self::of_attributes(table),
            (1, _) => {
                Some(Self::of_layout(table, layout(revision).filter(|it| it.size == table.len())?))
            }
            _ => None,
        }
    }

    fn of_layout(table: &[u8], layout: Layout) -> Self {
        let at = |offset: usize, bytes: usize| value(table.get(offset..offset + bytes)?);
        let of_xccs = |bytes: usize, is_counter: bool| {
            let Some((first, length, counters)) = layout.partitions else { return Vec::new() };
            let first = first + if is_counter { counters } else { 0 };
            let offset = |index: usize| first + index / ROOM * length + index % ROOM * bytes;
            (0..ROOM * ROOM).map(|index| at(offset(index), bytes)).collect()
        };
        Self {
            percent: at(layout.percent, 2),
            watts: at(layout.watts, 2),
            energy: at(layout.energy, 8),
            activity: at(layout.activity, 4),
            ticks: layout.ticks.and_then(|offset| at(offset, 4)),
            xcc_percents: of_xccs(4, false),
            xcc_activities: of_xccs(8, true),
            xcc_room: Some(ROOM),
        }
    }

    /// Revision 9 has a count, and then so many attributes: each a tag, followed by its values.
    fn of_attributes(table: &[u8]) -> Option<Self> {
        let (count, mut rest) = table.get(4..)?.split_first_chunk()?;
        let mut parsed = Self::default();
        for _ in 0..u32::from_le_bytes(*count) {
            let (tag, after_tag) = rest.split_first_chunk()?;
            let tag = u64::from_le_bytes(*tag) as usize;
            let (number, id, kind) = (tag & 0x3ff, tag >> 10 & 0x3ff, tag >> 20 & 0xf);
            // The kinds are u8, s8, u16, s16, and so on to s64.
            let bytes = *[1, 2, 4, 8].get(kind / 2)?;
            let (values, after_values) = after_tag.split_at_checked(number * bytes)?;
            let mut values = values.chunks(bytes).map(value);
            match id {
                3 => parsed.watts = values.next().flatten(),
                4 => parsed.percent = values.next().flatten(),
                7 => parsed.energy = values.next().flatten(),
                9 => parsed.ticks = values.next().flatten(),
                20 => parsed.activity = values.next().flatten(),
                40 => parsed.xcc_percents = values.collect(),
                43 => parsed.xcc_activities = values.collect(),
                _ => {}
            }
            rest = after_values;
        }
        Some(parsed)
    }

    /// The percentages and the counters of a partition that has `xccs` dies, if each die has one.
    pub fn of_partition(&self, partition: usize, xccs: usize) -> [Option<Vec<u64>>; 2] {
        let room = self.xcc_room.unwrap_or(xccs);
        [&self.xcc_percents, &self.xcc_activities].map(|all| {
            let own = all.get(partition * room..)?.get(..xccs)?;
            own.iter().copied().collect::<Option<_>>().filter(|_| (1..=room).contains(&xccs))
        })
    }
}

fn value(bytes: &[u8]) -> Option<u64> {
    let number = bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
    bytes.iter().any(|byte| *byte != 0xff).then_some(number)
}
