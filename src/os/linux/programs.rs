//! How programs are named, found and given their arguments.

use std::path::Path;
use std::process::Command;

/// The name of the program at `path`.
pub fn program_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().to_owned()
}

/// The kernel keeps the first 15 bytes of a name.
pub fn process_name(program: &str) -> String {
    format!("{program:.15}")
}

pub fn can_run(program: &str) -> bool {
    rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Arguments in HTCondor's older syntax, which here has no quotes.
pub fn split_arguments(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

/// A command for one of HTCondor's tools. `folder` is searched after the `PATH`.
pub fn tool_command(name: &str, folder: Option<&Path>) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // An empty entry would stand for the working folder.
    let folders = std::env::split_paths(&path).filter(|entry| entry.is_absolute());
    let path = std::env::join_paths(folders.chain(folder.map(Path::to_owned))).unwrap_or_default();
    let mut command = Command::new(name);
    command.env("PATH", path);
    command
}
