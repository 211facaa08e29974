use super::Table;
use crate::seeded;
use proptest::prelude::*;

/// A discrete card's table has format 1. Any other, such as an APU's, must be left alone.
#[test]
#[ignore = "it needs a folder of real cards' tables, named by GPU_METRICS_CAPTURES"]
fn reads_captured_tables() {
    let folder = std::env::var("GPU_METRICS_CAPTURES").expect("GPU_METRICS_CAPTURES");
    let mut count = 0;
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (bytes, name) = (std::fs::read(&path).unwrap(), path.file_name().unwrap());
        let table = Table::parse(&bytes);
        println!("{name:?}: {table:?}");
        if bytes.get(2) != Some(&1) {
            assert_eq!(table, None, "{name:?}");
            continue;
        }
        let table = table.unwrap();
        assert!(
            table.percent.is_some_and(|it| it <= 100) && table.watts.is_some_and(|it| it < 2000)
        );
        count += 1;
    }
    assert!(count > 0, "no table of a discrete card");
}

#[test]
fn a_radeon_gives_its_percentage_and_its_power_but_no_counter() {
    let mut bytes = vec![0xff; 120];
    bytes[16..24].copy_from_slice(&[25, 0, 7, 0, 9, 0, 44, 1]);
    let table = Table::parse(&with_header(bytes, 3)).unwrap();
    assert_eq!((table.percent, table.watts), (Some(25), Some(300)));
    assert_eq!((table.activity, table.ticks), (None, None));
    assert_eq!(table.of_partition(0, 1), [None, None]);
}

const SIZES: [usize; 8] = [96, 104, 120, 288, 360, 1664, 2208, 3872];

fn with_header(mut table: Vec<u8>, revision: u8) -> Vec<u8> {
    let [low, high] = (table.len() as u16).to_le_bytes();
    table[..4].copy_from_slice(&[low, high, 1, revision]);
    table
}

/// An id, the log of the bytes in each value, and the values.
type Attribute = (u64, u64, Vec<u64>);

fn revision_9(attributes: &[Attribute]) -> Vec<u8> {
    let mut table = [[0; 4], (attributes.len() as u32).to_le_bytes()].concat();
    for (id, log, values) in attributes {
        table.extend((7 << 24 | (2 * log) << 20 | id << 10 | values.len() as u64).to_le_bytes());
        values.iter().for_each(|value| table.extend(&value.to_le_bytes()[..1 << log]));
    }
    with_header(table, 9)
}

fn unknown_attributes() -> impl Strategy<Value = Vec<Attribute>> {
    let values = prop::collection::vec(any::<u64>(), 0..9);
    prop::collection::vec((44..1024_u64, 0..4_u64, values), 0..6)
}

fn any_table() -> impl Strategy<Value = Vec<u8>> {
    let fixed = (1..=8_u8).prop_flat_map(|revision| {
        let bytes = prop::collection::vec(any::<u8>(), SIZES[usize::from(revision) - 1]);
        bytes.prop_map(move |bytes| with_header(bytes, revision))
    });
    prop_oneof![fixed, unknown_attributes().prop_map(|attributes| revision_9(&attributes))]
}

#[test]
fn all_ones_is_no_value_in_any_revision() {
    let fixed = (1..).zip(SIZES).map(|(revision, size)| with_header(vec![0xff; size], revision));
    let ids = [(3, 1), (4, 1), (7, 3), (9, 3), (20, 2), (40, 2), (43, 3)];
    for bytes in fixed.chain([revision_9(&ids.map(|(id, log)| (id, log, vec![u64::MAX])))]) {
        let table = Table::parse(&bytes).unwrap();
        assert_eq!(
            [table.percent, table.watts, table.energy, table.activity, table.ticks],
            [None; 5]
        );
        assert_eq!(table.of_partition(0, 1), [None, None]);
    }
    assert_eq!(Table::parse(&[0xff; 4096]), None);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn no_bytes_make_it_panic(
        mut bytes in any_table(),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..12),
        (partition, xccs) in (0..8_usize, 0..65_usize),
    ) {
        for (index, byte) in changes {
            let at = index.index(bytes.len().min(40));
            bytes[at] = byte;
        }
        let lists = Table::parse(&bytes).map(|table| table.of_partition(partition, xccs));
        prop_assert!(lists.iter().flatten().flatten().all(|list| list.len() == xccs));
    }

    #[test]
    fn a_table_that_is_cut_off_is_refused_and_padding_changes_nothing(
        bytes in any_table(),
        cut in any::<prop::sample::Index>(),
        padding in prop::collection::vec(any::<u8>(), 1..64),
    ) {
        let whole = Table::parse(&bytes);
        prop_assert!(whole.is_some());
        prop_assert_eq!(Table::parse(&[&bytes[..], &padding].concat()), whole);
        let short = bytes[..cut.index(bytes.len())].to_vec();
        prop_assert_eq!(Table::parse(&short), None);
        if short.len() >= 4 {
            prop_assert_eq!(Table::parse(&with_header(short, bytes[3])), None);
        }
    }

    #[test]
    fn an_unknown_revision_is_refused(mut bytes in any_table(), (format, revision) in any::<(u8, u8)>()) {
        prop_assume!(format != 1 || !(1..=9).contains(&revision));
        bytes[2..4].copy_from_slice(&[format, revision]);
        prop_assert_eq!(Table::parse(&bytes), None);
    }

    #[test]
    fn attributes_are_found_in_any_order_and_width_among_unknown_ones(
        (attributes, activity) in (unknown_attributes(), 0..u64::from(u32::MAX), 2..4_u64)
            .prop_flat_map(|(mut all, activity, log)| {
                all.extend([(4, 1, vec![57]), (20, log, vec![activity]), (43, 3, (0..8).collect())]);
                (Just(all).prop_shuffle(), Just(activity))
            }),
    ) {
        let table = Table::parse(&revision_9(&attributes)).unwrap();
        prop_assert_eq!((table.percent, table.activity, table.watts), (Some(57), Some(activity), None));
        prop_assert_eq!(table.of_partition(3, 2), [None, Some(vec![6, 7])]);
        prop_assert_eq!(table.of_partition(4, 2), [None, None]);
    }
}
