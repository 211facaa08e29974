//! How programs are named, found and given their arguments.

use std::path::Path;
use std::process::Command;

/// The name of the program at `path`, in small letters and without `.exe`.
pub fn program_name(path: &str) -> String {
    let file = path.rsplit(['\\', '/']).next().unwrap_or_default().to_lowercase();
    file.strip_suffix(".exe").unwrap_or(&file).to_owned()
}

pub fn process_name(program: &str) -> String {
    program.to_owned()
}

pub fn can_run(program: &str) -> bool {
    Path::new(program).is_file()
}

/// A command line, or arguments in HTCondor's older syntax. Double quotes keep spaces in a word.
/// No path or option of ours has a quote in it, so there is no escape for one.
pub fn split_arguments(text: &str) -> Vec<String> {
    let mut in_quotes = false;
    let is_gap = |letter: char| {
        in_quotes ^= letter == '"';
        letter.is_whitespace() && !in_quotes
    };
    text.split(is_gap).filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}

/// A command for one of HTCondor's tools. Under a startd it comes only from that one's `folder`, as
/// others may be able to write to a folder on the `PATH`.
pub fn tool_command(name: &str, folder: Option<&Path>) -> Command {
    Command::new(folder.map_or(name.into(), |folder| folder.join(name).with_extension("exe")))
}
