//! HTCondor's tools. Each prints a file that is named after it and one of its arguments, such as
//! `condor_config_val LOG`, or else after it alone.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

pub const NAMES: [&str; 5] =
    ["condor_config_val", "condor_history", "condor_q", "condor_status", "condor_version"];

pub fn answer(name: &str, answers: &Path) {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut log = File::options().create(true).append(true).open(answers.join("queries")).unwrap();
    log.write_all(format!("{name} {}\n", arguments.join(" ")).as_bytes()).unwrap();

    // Windows would take a colon, as in `-af:n`, to name a stream.
    let files = arguments.iter().rev().map(|word| format!("{name} {}", word.replace(':', "_")));
    let read = |file| fs::read_to_string(answers.join(file)).ok();
    let Some(text) = files.chain([name.to_owned()]).find_map(read) else {
        eprint!("Not defined: {}\r\n", arguments.last().map_or("", String::as_str));
        std::process::exit(1);
    };
    print!("{}", text.replace('\n', "\r\n"));
}
