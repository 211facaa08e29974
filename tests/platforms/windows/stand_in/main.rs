//! A Windows program that stands in for HTCondor, in the role that its file's name gives it: one of
//! the tools, or else a daemon or a job, which does as its stdin says.

#[cfg(windows)]
mod cron;
#[cfg(windows)]
mod process;
mod tool;

fn main() {
    let program = std::env::current_exe().unwrap();
    let answers = program.with_file_name("answers");
    let name = program.file_stem().unwrap().to_str().unwrap();
    if tool::NAMES.contains(&name) {
        tool::answer(name, &answers);
    } else {
        #[cfg(windows)]
        process::obey_stdin();
    }
}
