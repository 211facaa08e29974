//! Prints a man page or a shell's completions, from the definition of the command line.
//!
//! Usage: `cargo run --example generate -- man|man-check|bash|zsh|fish`

use anyhow::{Context, Result, bail};
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use condor_gpu_monitor::internal::{CheckOptions, Cli};
use std::io::{Write, stdout};

fn main() -> Result<()> {
    let command = Cli::command();
    let out = &mut stdout().lock();
    match std::env::args().nth(1).as_deref() {
        Some("man") => man_page(command, include_str!("man-sections.roff"), out)?,
        Some("man-check") => {
            man_page(CheckOptions::command(), include_str!("man-check-sections.roff"), out)?
        }
        Some("bash") => {
            completions(Shell::Bash, command, out);
            out.write_all(include_bytes!("one-dash.bash"))?;
        }
        Some("zsh") => completions(Shell::Zsh, command, out),
        Some("fish") => completions(Shell::Fish, command, out),
        _ => bail!("usage: generate man|man-check|bash|zsh|fish"),
    }
    Ok(())
}

fn completions(shell: Shell, command: Command, out: &mut dyn Write) {
    // Without a hint, bash offers file names for a time.
    let mut command = command.mut_args(|option| match option.get_value_names() {
        Some([name]) if name == "TIME" => option.value_hint(ValueHint::Other),
        _ => option,
    });
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, out);
}

/// `sections` follow those that the command line gives.
fn man_page(command: Command, sections: &str, out: &mut dyn Write) -> Result<()> {
    let text = |text: Option<&_>| text.map(ToString::to_string).context("a help text is missing");
    let about = text(command.get_long_about())?;
    let (_, description) = about.split_once("\n\n").context("the help has no description")?;
    let after = text(command.get_after_help())?;
    let (syntax, statuses) =
        after.split_once("\n\nExit status:\n").context("the help has no exit statuses")?;

    let name = command.get_name().to_owned();
    let source = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));
    let command = command.mut_args(with_choices_inline);
    let man = Man::new(command).title(name.to_uppercase()).date("\"\"").source(source);
    man.render_title(out)?;
    // Hyphenation would break the names of attributes and settings.
    writeln!(out, ".nh\n.ad l")?;
    man.render_name_section(out)?;
    writeln!(out, ".SH SYNOPSIS\n.B {name}\n.RI [ OPTION ]...")?;
    writeln!(out, ".SH DESCRIPTION\n{}\n.PP\n{}", roff(description), roff(syntax))?;
    man.render_options_section(out)?;
    writeln!(out, ".SH \"EXIT STATUS\"")?;
    for line in statuses.lines() {
        match line.trim().split_once("  ") {
            Some((status, meaning)) => writeln!(out, ".TP\n.B {status}\n{}", roff(meaning))?,
            None => writeln!(out, "{}", roff(line.trim()))?,
        }
    }
    Ok(out.write_all(sections.as_bytes())?)
}

/// Writes `<on|off>` in place of a bulleted list.
fn with_choices_inline(option: Arg) -> Arg {
    let choices = option.get_possible_values();
    if choices.is_empty() || !option.get_action().takes_values() {
        return option;
    }
    let names: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    option.value_name(&*names.join("|").leak()).hide_possible_values(true)
}

fn roff(text: &str) -> String {
    format!(r"\&{}", text.replace('\\', r"\e").replace('-', r"\-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_man_pages_have_each_exit_status_whole() {
        for (command, count) in [(Cli::command(), 5), (CheckOptions::command(), 6)] {
            let help = command.get_after_help().unwrap().to_string();
            let mut page = Vec::new();
            man_page(command, "", &mut page).unwrap();
            let page = String::from_utf8(page).unwrap();
            let (_, section) = page.split_once("EXIT STATUS").unwrap();
            assert_eq!(section.matches(".TP\n").count(), count);
            for line in help.split_once("Exit status:\n").unwrap().1.lines() {
                let meaning = line.rsplit("  ").next().unwrap();
                assert!(section.contains(&roff(meaning)), "{meaning}");
            }
        }
    }
}
