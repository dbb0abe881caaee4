//! `pathwarden-manuals FOLDER` writes into a folder that is laid out as `/usr/share` is.

use clap::CommandFactory;
use clap_complete::Shell;
use pathwarden_manuals::{arguments::Arguments, options::Options};
use std::path::PathBuf;
use std::{fs, io};

fn main() -> io::Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).ok_or_else(|| io::Error::other("name a folder"))?);
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));

    clap_mangen::generate_to(Arguments::command(), folder("man/man1")?)?;
    clap_mangen::Man::new(Options::command()).section("8").generate_to(folder("man/man8")?)?;
    for (shell, place, file) in [
        (Shell::Bash, "bash-completion/completions", "pathctl"),
        (Shell::Fish, "fish/vendor_completions.d", "pathctl.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_pathctl"),
    ] {
        let mut script = fs::File::create(folder(place)?.join(file))?;
        clap_complete::generate(shell, &mut Arguments::command(), "pathctl", &mut script);
    }
    Ok(())
}
