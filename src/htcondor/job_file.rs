//! The starter's `.update.ad`, from which a job's record gets its figures.
//!
//! The startd writes the slot's ad there, and replaces the file at each advertisement. The starter
//! reads it at its updates and when the job ends, and the last line for a name wins. So figures
//! are appended, below a marker, and what is above the marker is never changed.

use super::record::Record;
use crate::os::OwnFolder;
use std::fs::File;
use std::io::{self, Read, Write};

/// Our part of the starter's file starts over when it would pass this many bytes.
const MOST_OWN_BYTES: usize = 4096;

pub const NAME: &str = ".update.ad";
const MARKER: &str = "# condor_gpu_monitor";
/// A reader sees all or nothing of an append that lies within one page of this size.
const PAGE: usize = 4096;
/// A slot's ad has about 8 KiB.
const LONGEST: usize = 1 << 20;

/// The slot's ad, if the startd has written it yet, and any figures of ours below it.
pub fn read_slot_ad(folder: &OwnFolder) -> io::Result<String> {
    read(&folder.open_to_read(NAME)?)
}

/// The startd may not write the file for minutes, and the starter reads one of ours just as well.
pub fn create(folder: &OwnFolder) -> io::Result<()> {
    folder.create(NAME)
}

/// Makes `record` the last word in the file.
pub fn write(folder: &OwnFolder, record: &Record) -> io::Result<()> {
    let mut file = folder.open_to_append(NAME)?;
    let text = read(&file)?;
    // The starter stops reading at an empty line.
    if !(text.is_empty() || text.ends_with('\n')) || text.contains("\n\n") {
        return Err(io::Error::other("it is not laid out as the startd writes it"));
    }
    let figures = record.attributes().map(|(name, value)| format!("{name} = {value}\n")).concat();
    let (ours_from, mut end) = (start_of_our_part(&text), text.len());
    if text[ours_from..].ends_with(&figures) {
        return Ok(());
    }
    if end - ours_from + block(end, &figures).len() > MOST_OWN_BYTES {
        file.set_len(ours_from as u64)?;
        end = ours_from;
    }
    // A full disk must not leave half a number behind.
    file.write_all(block(end, &figures).as_bytes())
        .inspect_err(|_| drop(file.set_len(ours_from as u64)))
}

/// Removes our figures, which would otherwise go stale below the startd's.
pub fn withdraw(folder: &OwnFolder) -> io::Result<()> {
    let file = folder.open_to_append(NAME)?;
    file.set_len(start_of_our_part(&read(&file)?) as u64)
}

fn read(file: &File) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4 * PAGE);
    if file.take(LONGEST as u64).read_to_end(&mut bytes)? == LONGEST {
        return Err(io::Error::other("it is too long for a slot's ad"));
    }
    // Offsets in the text must be offsets in the file, whatever encoding a user's name has.
    bytes.iter_mut().for_each(|byte| *byte = if byte.is_ascii() { *byte } else { b'?' });
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// Where the blocks at the end of the file begin that hold nothing but our figures.
fn start_of_our_part(text: &str) -> usize {
    let names = Record::default().attributes().map(|(name, _)| name);
    let (mut start, mut line_start) = (text.len(), text.len());
    for line in text.split_inclusive('\n').rev() {
        line_start -= line.len();
        if line.starts_with(MARKER) {
            start = line_start;
        } else if !line.split_once(" = ").is_some_and(|(name, _)| names.contains(&name)) {
            break;
        }
    }
    start
}

/// The marker and the figures, to go at `offset`. The marker's line is padded if the figures would
/// otherwise straddle two pages.
fn block(offset: usize, figures: &str) -> String {
    let into_page = (offset + MARKER.len() + 1) % PAGE;
    let padding = if into_page + figures.len() > PAGE { PAGE - into_page } else { 0 };
    format!("{MARKER}{}\n{figures}", " ".repeat(padding))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::path::{Path, PathBuf};

    fn folder() -> (tempfile::TempDir, OwnFolder, PathBuf) {
        let execute = tempfile::tempdir().unwrap();
        fs::create_dir(execute.path().join("dir_7")).unwrap();
        let folder = OwnFolder::new(execute.path(), Path::new("dir_7")).unwrap();
        let file = folder.path().join(NAME);
        (execute, folder, file)
    }

    fn peak(mib: u64) -> Record {
        Record { memory_mib: Some(mib), ..Record::default() }
    }

    #[test]
    fn the_file_stays_bounded_and_keeps_the_startds_lines() {
        let (_execute, folder, file) = folder();
        for length in (3900..4200).step_by(7) {
            let mut slot_ad = format!("Pad = \"{}", "x".repeat(length)).into_bytes();
            slot_ad.extend(b"\xe9\"\nGPUsUsage = 0.25\n");
            fs::write(&file, &slot_ad).unwrap();
            for mib in 1..80 {
                write(&folder, &peak(mib)).unwrap();
                let bytes = fs::read(&file).unwrap();
                assert!(
                    bytes.starts_with(&slot_ad) && bytes.len() <= slot_ad.len() + MOST_OWN_BYTES
                );
                let text = read_slot_ad(&folder).unwrap();
                assert!(text.ends_with(&format!("= {mib}\nGPUsEnergyUsage = undefined\n")));
                let figures_from = text.rfind("GPUsAverageUsage").unwrap();
                assert_eq!(figures_from / PAGE, (text.len() - 1) / PAGE);
            }
            withdraw(&folder).unwrap();
            assert_eq!(fs::read(&file).unwrap(), slot_ad);
        }
    }

    #[test]
    fn a_line_that_somebody_adds_below_ours_is_kept() {
        let (_execute, folder, file) = folder();
        create(&folder).unwrap();
        write(&folder, &peak(1)).unwrap();
        let before = fs::read_to_string(&file).unwrap() + "Other = 1\n";
        fs::write(&file, &before).unwrap();
        (1..200).for_each(|mib| write(&folder, &peak(mib)).unwrap());
        assert!(fs::read_to_string(&file).unwrap().starts_with(&before));
    }

    #[test]
    fn links_fifos_and_odd_files_are_refused_and_left_alone() {
        let (execute, folder, file) = folder();
        let other = execute.path().join("other");
        fs::write(&other, "A = 1\n").unwrap();
        let surprises: [&dyn Fn(); 6] = [
            &|| std::os::unix::fs::symlink(&other, &file).unwrap(),
            &|| fs::hard_link(&other, &file).unwrap(),
            &|| rustix::fs::mkfifoat(rustix::fs::CWD, &file, 0o644.into()).unwrap(),
            &|| fs::write(&file, "A = 1").unwrap(),
            &|| fs::write(&file, "A = 1\n\nB = 2\n").unwrap(),
            &|| fs::write(&file, "A = 1\n".repeat(LONGEST)).unwrap(),
        ];
        for surprise in surprises {
            surprise();
            let length = fs::metadata(&file).unwrap().len();
            create(&folder).unwrap();
            assert!(write(&folder, &peak(1)).is_err());
            assert_eq!(fs::metadata(&file).unwrap().len(), length);
            fs::remove_file(&file).unwrap();
        }

        fs::rename(folder.path(), execute.path().join("moved")).unwrap();
        std::os::unix::fs::symlink("moved", folder.path()).unwrap();
        assert!(create(&folder).is_err());
    }
}
