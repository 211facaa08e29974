use super::*;

const NVIDIA: Neighbours = Neighbours { nvidia: true, intel: false };

/// Words such as `c1` for a GPU on that bus, or `c1/0` for a partition, in HIP's order. A bus is
/// also the start of its card's serial number, unless it is 00.
fn listing(devices: &str) -> Vec<Listing> {
    let device = |(number, word): (u32, &str)| Listing {
        device: format!("PCI-0000-{}-00-0{}", &word[..2], &word[2..]).try_into().unwrap(),
        address: format!("0000:{}:00.0", &word[..2]),
        number: Some(number),
        serial: Some(u64::from_str_radix(&word[..2], 16).unwrap() << 56 | 0x4c_afea_e17e_7696)
            .filter(|_| !word.starts_with('0')),
        model: 0x74a2,
    };
    (0..).zip(devices.split_whitespace()).map(device).collect()
}

/// Words such as `GPU0`, or `GPU0@C1` where discovery has given the bus.
fn offered(ids: &str) -> Offered {
    let id = |word: &str| {
        let (id, bus) = word.split_once('@').map_or((word, None), |(id, bus)| (id, Some(bus)));
        (
            id.to_owned(),
            OfferedGpu { address: bus.map(|bus| format!("0000:{bus}:00.0")), uuid: None },
        )
    };
    ids.split_whitespace().map(id).collect()
}

/// What each id means once the node has had each of these listings, with `;` between them.
fn meanings(listings: &str, ids: &str, neighbours: Neighbours) -> String {
    let mut devices = Devices::default();
    listings.split(';').for_each(|list| devices.learn(listing(list)));
    let names = devices.names(Some(&offered(ids)), neighbours);
    let meaning = |word: &str| {
        let id = word.split('@').next().unwrap().to_owned();
        match names.of_devices.iter().find(|(_, ids)| ids.contains(&id)) {
            _ if names.lost.contains(&id) => "lost".to_owned(),
            Some((device, _)) => device.as_str()[9..].replace("-00-0", ""),
            None if names.ambiguous.contains(&id) => "?".to_owned(),
            None if names.shifted.iter().any(|(shifted, _)| *shifted == id) => "shifted".to_owned(),
            None => "-".to_owned(),
        }
    };
    ids.split_whitespace().map(meaning).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(neighbours: Neighbours, cases: &[(&str, &str, &str)]) {
    for (listings, ids, expected) in cases {
        assert_eq!(meanings(listings, ids, neighbours), *expected, "{ids} over {listings}");
    }
}

#[test]
fn numbers_follow_hip_and_not_the_bus() {
    check(
        Neighbours::default(),
        &[
            ("c1 41", "GPU0 GPU1", "c1 41"),
            ("c1 41", "X1", "41"),
            ("c1 41", "0 1", "c1 41"),
            ("c1 41", "CUDA0 CUDA1", "c1 41"),
            ("c1/0 c1/1 41/0 41/1", "GPU0 GPU1 GPU2 GPU3", "c1/0 c1/1 41/0 41/1"),
            ("c1 41", "GPU0 GPU1 GPU2", "? ? ?"),
        ],
    );
}

#[test]
fn the_address_that_discovery_gave_outranks_the_number() {
    check(
        Neighbours::default(),
        &[
            ("c1 41", "GPU0@41 GPU1@C1", "41 c1"),
            ("c1 41", "GPU0@C1 GPU1@81 GPU2@41", "c1 lost shifted"),
            ("c1/0 c1/1 c1/2", "GPU1@C1", "c1/1"),
            ("c1/0 c1/1 41/0 41/1", "GPU0@C1 GPU1@41", "c1/0 ?"),
            ("c1 41", "GPU0@C1 GPU1@C1 GPU2@41 GPU3@41", "c1 ? ? ?"),
        ],
    );
    let ten: Vec<String> = (0..4).map(|n| format!("GPU{}@C1", n + 8)).collect();
    assert_eq!(meanings("c1/0 c1/1 c1/2 c1/3", &ten.join(" "), NVIDIA), "c1/0 c1/1 c1/2 c1/3");
}

#[test]
fn beside_nvidias_gpus_a_number_needs_an_address() {
    check(
        NVIDIA,
        &[
            ("c1 41", "GPU-a0c0de00@01 GPU1@C1 GPU2@41", "- c1 41"),
            ("c1 41", "GPU-a0c0de00 GPU1", "- ?"),
            ("c1 41", "CUDA0 0", "- -"),
            ("c1/0 c1/1", "GPU1@C1", "?"),
            ("c1", "GPU-c1ff1234 GPU-c1ff74a2", "- c1"),
            ("c1", "GPU-c1ff1234@C1 GPU-c1ff74a2@01", "c1 -"),
        ],
    );
}

#[test]
fn nvidias_gpu_gets_the_number_that_discovery_gave_it_beside_amds() {
    let (mut devices, mut ids) = (Devices::default(), offered("GPU0@01 GPU1@C1"));
    devices.learn(listing("c1"));
    ids.get_mut("GPU0").unwrap().uuid = Some("a0c0de00-1111".into());
    let names = devices.names(Some(&ids), NVIDIA).of_devices;
    assert_eq!(names[&DeviceId::try_from("GPU-a0c0de00-1111".to_owned()).unwrap()], ["GPU0"]);
}

#[test]
fn a_uuid_means_the_one_gpu_whose_serial_number_gives_it() {
    check(
        Neighbours::default(),
        &[
            ("c1 41", "GPU-41ff74a2 GPU-c1ff0001 GPU-81ff74a2", "41 c1 -"),
            ("41", "GPU-41ff74a2-0000-1000-804c-afeae17e7696 GPU-414cafeae17e7696", "41 41"),
            ("41", "GPU-41ff74a2-0000-1000-804c-afeae17e7697 GPU-41fe74a2 GPU-4", "- - ?"),
            ("c1/0 c1/1", "GPU-c1ff74a2@C1", "?"),
            ("03 c1", "GPU-58580000 GPU-58580000-0000-0000-0000-000000000000", "03 03"),
            ("03 04", "GPU-58580000@03", "?"),
            ("03 04; 04", "GPU-58580000", "?"),
        ],
    );
}

#[test]
fn opencls_number_is_matched_only_where_there_is_no_choice() {
    check(Neighbours::default(), &[("c1", "OCL0", "c1"), ("c1 41", "OCL0 OCL1", "? ?")]);
    check(Neighbours { nvidia: false, intel: true }, &[("c1", "OCL0 GPU0", "? c1")]);
}

#[test]
fn a_number_never_passes_to_another_gpu() {
    check(
        Neighbours::default(),
        &[
            ("c1 41 81; c1 81", "GPU0 GPU1 GPU2", "c1 lost shifted"),
            ("c1 41 81; c1 81", "GPU0@C1 GPU1@41 GPU2@81 GPU-81ff74a2", "c1 lost shifted 81"),
            ("c1 41 81; c1 81; c1 41 81", "GPU0 GPU1 GPU2", "c1 41 81"),
            ("c1; 41 c1", "GPU0", "shifted"),
            ("c1 41; c1/0 c1/1 41", "GPU0@C1 GPU1@41", "c1 shifted"),
        ],
    );
}

#[test]
fn with_no_word_from_the_startd_the_ids_are_discoverys_usual_ones() {
    let mut devices = Devices::default();
    devices.learn(listing("c1 03 04"));
    let ids = |neighbours| Vec::from_iter(devices.names(None, neighbours).of_devices.into_values());
    let uuids = ["GPU-c1ff74a2", "GPU-c1ff74a2-0000-1000-804c-afeae17e7696"];
    assert_eq!(
        ids(Neighbours::default()),
        [vec!["GPU1"], vec!["GPU2"], [&["GPU0"], &uuids[..]].concat()]
    );
    assert_eq!(ids(NVIDIA), [uuids]);
}
